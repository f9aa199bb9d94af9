// Gathers the ranks' progress, stacks, output and exit statuses during one run of the ranks, and
// passes them to lib/analysis, which works out what went wrong.
#pragma once

#include <functional>

#include "analysis/progress.hpp"
#include "supervise/observers/evidence_log.hpp"
#include "supervise/observers/snapshot_queue.hpp"
#include "supervise/workers/attempt.hpp"

namespace accel::supervise {

class EvidenceCollector {
 public:
  EvidenceCollector(const Context& context, Attempt& attempt, SnapshotQueue& snapshots);

  /// Updates `progress` from the ranks' activity since the last call, and asks them for new
  /// heartbeats. `held_up` is true if accel itself is blocking the ranks, as when it cannot write
  /// their output.
  void check_progress(bool held_up, bool profiled = false);
  const analysis::Progress& progress() const { return progress_; }

  /// Asks all ranks for their stacks and pending collectives, and keeps the replies for the report
  /// until the ranks make progress again. `for_warning` is true if the whole job has been idle for
  /// --hang_warning.
  void take_snapshots(bool for_warning, std::function<void()> then);

  /// Analyses what is known so far of this machine and of each rank, while the ranks may still run.
  analysis::Outcome outcome_so_far() const;
  /// Analyses the ranks for the last time, once they have all ended.
  void finish_ranks();
  const std::vector<analysis::RankOutcome>& finished_ranks() const { return finished_ranks_; }
  /// Returns this machine's final result, with the analysis of each rank that `finish_ranks` made.
  analysis::Outcome final_outcome() const;

 private:
  Attempt& attempt_;
  SnapshotQueue& snapshots_;
  EvidenceLog log_;
  analysis::Progress progress_;
  std::vector<analysis::RankOutcome> finished_ranks_;
};

}  // namespace accel::supervise
