// Gathers the evidence of an attempt from its workers, and gives it to lib/analysis.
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

  /// Updates `progress` from the ranks' activity since the last call, and asks for new heartbeats.
  /// `held_up` is true if accel itself keeps the ranks from making progress just now.
  void check_progress(bool held_up);
  const analysis::Progress& progress() const { return progress_; }

  /// Asks all ranks for snapshots, which stay part of their evidence until there is progress again.
  /// `for_warning` is true if the whole job has been idle for --hang_warning.
  void take_snapshots(bool for_warning, std::function<void()> then);

  /// Returns the outcome of an attempt whose ranks may still run.
  analysis::Outcome outcome_so_far() const;
  /// Analyses the ranks for the last time, once they have all ended.
  void finish_ranks();
  const std::vector<analysis::RankOutcome>& finished_ranks() const { return finished_ranks_; }
  /// Returns the outcome with the ranks of `finish_ranks`.
  analysis::Outcome final_outcome() const;

 private:
  Attempt& attempt_;
  SnapshotQueue& snapshots_;
  EvidenceLog log_;
  analysis::Progress progress_;
  std::vector<analysis::RankOutcome> finished_ranks_;
};

}  // namespace accel::supervise
