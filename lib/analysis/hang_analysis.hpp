// Compares the stacks and pending collectives of all ranks, to find the ranks that the others are
// waiting for.
#pragma once

#include "analysis/hints.hpp"
#include "analysis/outcome.hpp"

namespace accel::analysis {

struct HangAnalysis {
  /// What the culprits did or, if there are none, what is wrong with the job as a whole.
  enum class Cause {
    unknown,
    /// A signal or a debugger has stopped the culprits.
    stopped,
    /// The culprits joined as rank `claimed`, which another process claims too.
    duplicate_rank,
    /// The culprits, or all ranks, asked for a world size of `claimed`.
    wrong_world_size,
    /// The culprits never entered the collective `wait`.
    never_entered,
    /// The culprits do not answer, and may not have entered the collective `wait`.
    unresponsive,
    /// The other ranks wait for their GPUs, and the culprits do not.
    not_at_gpu_sync,
    /// Like `not_at_gpu_sync`, in a job that replays CUDA graphs.
    not_in_gpu_work,
    /// Another rank waits for the culprits in `wait`, a send or a receive.
    blocks_peer,
    /// The culprit entered the collective `wait` after all other ranks had finished.
    entered_alone,
    /// The culprits exited while other ranks still needed them.
    exited_early,
    /// The culprits' programs ended early, but their processes live on.
    ended_early,
    /// The culprits still run, and all other ranks have ended.
    still_running,
    /// The culprits entered the collective `wait`, where the `majority` entered `majority_wait`.
    odd_collective,
    /// The culprits entered the collective `wait` while they were handling an exception.
    raised,
    /// The ranks are in different collectives, with no majority for any.
    no_majority,
    /// The ranks wait for one another in sends, receives or GPU syncs.
    deadlock,
    /// All ranks have entered the collective `wait`, and yet it does not finish.
    all_entered,
  };

  Cause cause = Cause::unknown;
  RankRefs culprits;  ///< Empty if the evidence singles out no rank.
  Wait wait;
  Hint hint;
  RankRefs majority;
  Wait majority_wait;
  int claimed = 0;
};

/// Finds which ranks hold the job up, and why. `ranks` must be all ranks of the job, in order.
HangAnalysis analyze_hang(const RankRefs& ranks);

}  // namespace accel::analysis
