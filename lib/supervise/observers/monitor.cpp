#include "supervise/observers/monitor.hpp"

#include <random>

#include "analysis/stacks.hpp"
#include "base/process_tree.hpp"
#include "protocol/collect.hpp"

namespace accel::supervise {
namespace {

using analysis::RankStatus;
using protocol::GetStatus;

/// Converts the progress that a C++ rank writes to shared memory (contract::Board) into the Sample
/// that a Python rank would send.
protocol::Sample sample_of(const contract::Progress& posted) {
  return {.collectives = posted.collectives, .call = posted.collective};
}

analysis::Site site_of(const protocol::Sample& sample) {
  return sample.at.file.empty() ? analysis::Site{} : analysis::site_of({sample.at});
}

}  // namespace

Monitor::Monitor(asio::io_context& io, Attempt& attempt, EvidenceCollector& evidence,
                 SnapshotQueue& snapshots, const GpuWatch& gpus, PaceHistory& history)
    : attempt_(attempt),
      evidence_(evidence),
      snapshots_(snapshots),
      gpus_(gpus),
      history_(history),
      ranks_(attempt.workers.size()),
      timer_(io),
      profiler_(io, attempt) {
  for (Rank& rank : ranks_) rank.older = rank.newer = {attempt.began};
}

void Monitor::resume() {
  for (int slot = 0; Worker& worker : attempt_.workers) {
    const std::uint64_t step = attempt_.board.progress(slot++).step;
    if (step > 0 && worker.running())
      worker.observation.time_meter.add_steps(now(), static_cast<std::int64_t>(step));
  }
  if (now() - charted_at_ > 0.9) {
    charted_at_ = now();
    history_.add(charted_at_ - history_.began, analysis::recent_pace(timings(), {}));
  }
  if (!timer_.running()) sample();
}

// Asks each rank what its main thread is doing, and schedules the next sample. That takes the
// rank's GIL for a moment, so samples are frequent only for a minute after the ranks start, and for
// a minute after a command such as `accel status` has asked.
void Monitor::sample() {
  constexpr double kOften = 0.05, kSeldom = 0.25, kInterest = 60, kMostSamplesASecond = 500;
  constexpr double kBetweenReadings = 5;
  bool any = false;
  for (std::size_t slot = 0; slot < ranks_.size(); ++slot) {
    Worker& worker = attempt_.workers[slot];
    if (!worker.running()) continue;
    const contract::Progress posted = attempt_.board.progress(static_cast<int>(slot));
    const auto seen = posted.beats > 0 ? sample_of(posted) : worker.observation.sample();
    if (seen) ranks_[slot].meter.add(now(), seen->collectives, !seen->call.empty(), site_of(*seen));
    any |= (seen && seen->collectives > 0) || worker.observation.joining() ||
           worker.observation.steps().done > 0;
    if (posted.beats == 0) worker.observation.request_sample();
  }
  if (now() - read_at_ > kBetweenReadings) describe();
  if (!any) return;
  const double interval = std::max(now() - watched_at_ < kInterest ? kOften : kSeldom,
                                   static_cast<double>(ranks_.size()) / kMostSamplesASecond);
  // The interval varies, so that the samples cannot fall in step with the training loop.
  static std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed)
  timer_.start(interval * std::uniform_real_distribution(0.5, 1.5)(random), [this] { sample(); });
}

std::vector<RankStatus> Monitor::describe() {
  read_at_ = now();
  double cpu_seconds = 0;
  for (const Worker& worker : attempt_.workers) {
    if (worker.running() && worker.observation.steps().done > 0)
      cpu_seconds += usage_of_tree(worker.pid()).cpu_seconds;
  }
  if (cpu_seconds > 0)
    idle_cores_of_rank_ = idle_cores_.read(cpu_seconds) / static_cast<double>(ranks_.size());
  std::vector<RankStatus> all;
  all.reserve(ranks_.size());
  for (std::size_t slot = 0; slot < ranks_.size(); ++slot) all.push_back(describe(slot));
  return all;
}

protocol::Steps Monitor::steps() const {
  protocol::Steps steps = attempt_.steps();
  const auto posted = static_cast<std::int64_t>(attempt_.board.progress(0).step);
  if (steps.step < 0 && posted > 0) steps.step = posted;
  return steps;
}

std::optional<analysis::RankTiming> Monitor::timing_of(std::size_t slot) const {
  const Worker& worker = attempt_.workers[slot];
  auto timing = worker.observation.time_meter.timing();
  if (!timing) return std::nullopt;
  timing->rank = worker.process.rank;
  timing->idle_cores = idle_cores_of_rank_;
  timing->has_gpu = worker.process.device.starts_with("GPU");
  return timing;
}

std::vector<analysis::RankTiming> Monitor::timings() const {
  std::vector<analysis::RankTiming> all;
  for (std::size_t slot = 0; slot < ranks_.size(); ++slot) {
    if (auto timing = timing_of(slot)) all.push_back(std::move(*timing));
  }
  return all;
}

RankStatus Monitor::describe(std::size_t slot) {
  const Worker& worker = attempt_.workers[slot];
  const Observation& observation = worker.observation;
  Rank& rank = ranks_[slot];
  RankStatus status{.rank = worker.process.rank,
                    .pid = worker.pid(),
                    .device = worker.process.device,
                    .output = worker.recent_output(1),
                    .wait_statistics = rank.meter.statistics()};
  const contract::Progress posted = attempt_.board.progress(static_cast<int>(slot));
  const auto seen = posted.beats > 0 ? sample_of(posted) : observation.sample();
  if (seen && (posted.beats > 0 || seen->collectives > 0 || observation.joining())) {
    status.collectives = static_cast<std::int64_t>(seen->collectives);
  }
  if (worker.is_due()) {
    status.state = "starting";
    return status;
  }
  if (!worker.running()) {
    status.state = worker.process.status.ok() || worker.process.signalled ? "exited" : "failed";
    status.exit = worker.process.status;
    return status;
  }

  const Usage usage =
      observation.pid() ? usage_of(*observation.pid()) : usage_of_tree(worker.pid());
  const Reading reading{now(), usage.cpu_seconds, status.collectives};
  if (reading.time - rank.newer.time >= 1) rank.older = std::exchange(rank.newer, reading);
  const double elapsed = reading.time - rank.older.time;
  status.worker_memory = observation.pid() ? observation.helper_memory() : -1;
  status.memory = static_cast<std::int64_t>(usage.resident) + observation.helper_memory();
  peak_memory_ = std::max(peak_memory_, static_cast<std::uint64_t>(status.memory));
  status.timing = timing_of(slot);
  status.cpu = std::max(0.0, reading.cpu_seconds - rank.older.cpu_seconds) / elapsed;
  if (status.collectives >= 0) {
    const std::int64_t done =
        status.collectives - std::max<std::int64_t>(rank.older.collectives, 0);
    status.rate = std::max(0.0, static_cast<double>(done) / elapsed);
  }
  if (const auto load = gpus_.state_of(status.device)) {
    status.gpu = load->busy;
    status.gpu_memory = load->memory;
  }

  if (is_stopped(usage.state)) {
    status.state = "stopped";
  } else if (!worker.breakpoints.empty()) {
    status.state = "breakpoint";
    status.site = worker.breakpoints.begin()->second;
  } else if (worker.is_failing()) {
    status.state = "failed";
  } else if (seen && !seen->call.empty()) {
    status.state = "waiting";
    status.call = text::last_line(seen->call.substr(0, 80));
  } else if (posted.beats == 0 && status.collectives <= 0 && observation.is_importing()) {
    status.state = "starting";
  } else {
    status.state = "running";
    if (seen) status.site = site_of(*seen);
  }
  return status;
}

void Monitor::answer(const GetStatus& request, analysis::MachineStatus status,
                     const std::function<void(analysis::MachineStatus)>& then) {
  constexpr std::size_t kLongestBacklog = 4;
  constexpr double kFresh = 10;
  watched_at_ = now();
  status.ranks = describe();
  if (request.topic == GetStatus::Topic::status || snapshots_.backlog() > kLongestBacklog) {
    return then(std::move(status));
  }
  if (request.topic == GetStatus::Topic::snapshots) {
    const auto finish = [this, status, then]() mutable {
      analysis::Outcome so_far = evidence_.outcome_so_far();
      so_far.idle = std::max(status.idle, 0.0);
      status.outcome = analysis::trimmed(so_far);
      then(std::move(status));
    };
    // Reuse the ranks' recent stack snapshots if there has been no progress since. Also reuse them
    // once the job is stopping, because its report needs them and new ones would replace them.
    const bool known = evidence_.progress().stall && now() - snapshots_at_ < kFresh;
    if (known || status.state != "running") return snapshots_.when_idle(finish);
    snapshots_at_ = now();
    return evidence_.take_snapshots(/*for_warning=*/false, finish);
  }

  std::vector<Worker*> wanted;
  for (Worker& worker : attempt_.workers) {
    if (request.rank < 0 || request.rank == worker.process.rank) wanted.push_back(&worker);
  }
  snapshots_.request(wanted, {.only_threads = true}, [=, this]() mutable {
    add_stacks(status.ranks, request.rank);
    then(std::move(status));
  });
}

void Monitor::add_stacks(std::vector<RankStatus>& ranks, int only_rank) const {
  constexpr int kRecentLines = 20;
  analysis::SizeBudget budget(1 << 20);
  for (std::size_t slot = 0; slot < ranks.size(); ++slot) {
    RankStatus& rank = ranks[slot];
    const Worker& worker = attempt_.workers[slot];
    if (only_rank >= 0 && only_rank != rank.rank) continue;
    if (only_rank >= 0) rank.output = worker.recent_output(kRecentLines);
    if (!worker.running()) continue;
    auto& snapshot = rank.snapshot.emplace(snapshot_of_capture(worker.observation.capture()));
    fit_stacks(snapshot, budget);
    if (rank.state == "running")
      rank.site = snapshot.waits.empty() ? snapshot.site : analysis::Site{};
  }
}

void Monitor::ask_ranks(const protocol::AskRanks& ask, const protocol::OnReply& reply) {
  std::vector<Worker*> asked;
  for (Worker& worker : attempt_.workers) {
    if (ask.rank < 0 || ask.rank == worker.process.rank) asked.push_back(&worker);
  }
  const auto take = protocol::collect<protocol::RankReply>(asked.size(), reply);
  for (std::size_t index = 0; index < asked.size(); ++index) {
    asked[index]->observation.ask(ask.request, ask.timeout,
                                  [=, rank = asked[index]->process.rank](
                                      const protocol::Json& body) { take(index, {rank, body}); });
  }
}

}  // namespace accel::supervise
