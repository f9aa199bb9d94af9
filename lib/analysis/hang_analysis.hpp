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
    stopped,           ///< A signal or a debugger has stopped the culprits.
    duplicate_rank,    ///< They joined as rank `claimed`, which another process claims too.
    wrong_world_size,  ///< They, or all ranks, asked for a world size of `claimed`.
    never_entered,     ///< They never entered the collective `wait`.
    unresponsive,      ///< They do not answer, and may not have entered `wait`.
    not_at_gpu_sync,   ///< The other ranks wait for their GPUs, and the culprits do not.
    not_in_gpu_work,   ///< Like `not_at_gpu_sync`, in a job that replays CUDA graphs.
    blocks_peer,       ///< Another rank waits for them in `wait`, a send or a receive.
    entered_alone,     ///< The culprit entered `wait` after all other ranks had finished.
    exited_early,      ///< They exited while other ranks still needed them.
    ended_early,       ///< Their programs ended early, but their processes live on.
    still_running,     ///< They still run, and all other ranks have ended.
    odd_collective,    ///< They entered `wait`, where the `majority` entered `majority_wait`.
    raised,            ///< They entered `wait` while they were handling an exception.
    no_majority,       ///< The ranks are in different collectives, with no majority for any.
    deadlock,          ///< The ranks wait for one another in sends, receives or GPU syncs.
    all_entered,       ///< All ranks have entered `wait`, and yet it does not finish.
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
