#include "supervise/observers/evidence_collector.hpp"

#include "base/log.hpp"

namespace accel::supervise {

EvidenceCollector::EvidenceCollector(const Context& context, Attempt& attempt,
                                     SnapshotQueue& snapshots)
    : attempt_(attempt), snapshots_(snapshots), log_(context.inherited), progress_{attempt.began} {
  log_.add("began", attempt.began);
}

void EvidenceCollector::check_progress(bool held_up, bool profiled) {
  analysis::ProgressCheck check{
      .paused = attempt_.paused, .held_up = held_up, .profiled = profiled};
  for (int slot = 0; Worker& worker : attempt_.workers) {
    analysis::RankActivity& activity = check.ranks.emplace_back(worker.observation.take_activity());
    activity.output_at = worker.output_at();
    const contract::Progress posted = attempt_.board.progress(slot++);
    activity.beats = posted.beats;
    worker.take_reading(now() - attempt_.began, posted);
    worker.observation.request_heartbeats();
    worker.sample_writes();
  }
  check.time = now();
  log_.add("check", check);
  const bool had_stalled = progress_.stall.has_value();
  progress_ = analysis::check_progress(std::move(progress_), check);
  if (!had_stalled || progress_.stall) return;
  for (Worker& worker : attempt_.workers) worker.drop_capture();
}

void EvidenceCollector::take_snapshots(bool for_warning, std::function<void()> then) {
  log::debug("asking the ranks for their stacks");
  analysis::SnapshotRequest request{.time = now(), .for_warning = for_warning};
  std::vector<Worker*> all;
  for (Worker& worker : attempt_.workers) {
    all.push_back(&worker);
    request.output_at = std::max(request.output_at, worker.output_at());
  }
  log_.add("snapshots", request);
  progress_ = with_stall(std::move(progress_), request);
  snapshots_.request(std::move(all), {}, [this, then = std::move(then)] {
    for (int slot = 0; Worker& worker : attempt_.workers)
      worker.keep_capture(attempt_.board.progress(slot++));
    then();
  });
}

analysis::Outcome EvidenceCollector::outcome_so_far() const {
  analysis::Outcome outcome = with_progress(attempt_.machine, progress_);
  for (const Worker& worker : attempt_.workers)
    outcome.ranks.push_back(analyze_rank(worker.evidence(), progress_.stall.has_value()));
  return outcome;
}

void EvidenceCollector::finish_ranks() {
  for (const Worker& worker : attempt_.workers) {
    // If a rank could not be executed, the ranks that were never started are not worth listing.
    if (worker.pid() == 0 && !attempt_.machine.start_error.empty()) continue;
    const analysis::RankEvidence evidence = worker.evidence();
    log_.add("rank", evidence);
    finished_ranks_.push_back(analyze_rank(evidence, progress_.stall.has_value()));
  }
}

analysis::Outcome EvidenceCollector::final_outcome() const {
  log_.add("machine", attempt_.machine);
  analysis::Outcome outcome = with_progress(attempt_.machine, progress_);
  outcome.ranks = finished_ranks_;
  return outcome;
}

}  // namespace accel::supervise
