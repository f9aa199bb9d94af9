#include "jobs.hpp"

#include <algorithm>
#include <filesystem>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "base/text.hpp"
#include "render/report.hpp"

namespace accel {

using analysis::JobStatus;
using Topic = analysis::Question::Topic;

std::string run_folder(const std::string& name) {
  std::error_code error;
  const auto latest = std::filesystem::canonical(name + "/latest", error);
  return error ? std::filesystem::canonical(name, error) : latest;
}

std::vector<RunningJob> RunningJob::all() {
  std::vector<RunningJob> jobs;
  for (const supervise::ControlAddress& socket : supervise::find_control_sockets()) {
    const auto same = std::ranges::find(jobs, socket.id,
                                        [](const RunningJob& job) { return job.sockets_[0].id; });
    (same == jobs.end() ? jobs.emplace_back() : *same).sockets_.push_back(socket);
  }
  return jobs;
}

std::optional<RunningJob> RunningJob::find(const std::string& name) {
  const std::vector<RunningJob> jobs = all();
  if (name.empty() && jobs.size() == 1) return jobs.front();
  text::Strings ids;
  for (const RunningJob& job : jobs) {
    ids.push_back(job.sockets_[0].id);
    for (const supervise::ControlAddress& socket : job.sockets_) {
      if (name == socket.id || name == std::to_string(socket.pid)) return job;
    }
  }
  if (std::error_code ignored; std::filesystem::is_directory(name, ignored)) {
    const std::string folder = text::printable(run_folder(name));
    for (const RunningJob& job : jobs) {
      for (const supervise::ControlAddress& socket : job.sockets_) {
        const auto answer = supervise::ask_job(socket, {});
        if (answer && answer->card.logs == folder) return job;
      }
    }
    return std::nullopt;
  }
  if (name.empty() && !jobs.empty()) {
    throw Error(fmt::format("{} jobs run here ({}); name one, as 'accel ps' lists them",
                            jobs.size(), text::list(ids)));
  }
  throw Error(
      name.empty()
          ? "no job of yours runs on this machine; for one that has ended, give its log folder"
          : fmt::format("'{}' is not the id or pid of a job of yours on this machine, nor a log "
                        "folder; see 'accel ps'",
                        text::printable(name)),
      kExitFailure);
}

std::optional<analysis::Answer> RunningJob::ask(const analysis::Question& question) const {
  std::optional<analysis::Answer> best;
  for (const supervise::ControlAddress& socket : sockets_) {
    // A quick question finds a frozen launcher sooner than the real one would.
    const bool quick = question.topic == Topic::summary;
    if (!quick && sockets_.size() > 1 && !supervise::ask_job(socket, {})) continue;
    if (auto answer = supervise::ask_job(socket, question)) best = std::move(answer);
    // The accel that runs mpirun knows no ranks, unlike its tasks.
    if (best && (quick || !JobStatus(*best).ranks.empty())) break;
  }
  return best;
}

JobStatus RunningJob::require(const analysis::Question& question) const {
  if (const auto answer = ask(question)) return JobStatus(*answer);
  throw Error(
      has_ended()
          ? fmt::format("job {} has just ended", sockets_[0].id)
          : fmt::format(
                "job {} does not answer; its accel (pid {}) is stopped, or waits for a file system",
                sockets_[0].id, sockets_[0].pid),
      kExitFailure);
}

bool RunningJob::has_ended() const {
  return std::ranges::none_of(
      all(), [this](const RunningJob& job) { return job.sockets_[0].id == sockets_[0].id; });
}

JobStatus RunningJob::summary() const {
  JobStatus job(ask({}).value_or(analysis::Answer{{sockets_[0].id, sockets_[0].pid}}));
  if (job.seems_stuck) job.state = "stuck";
  return job;
}

JobStatus RunningJob::stacks(int rank) const { return require({Topic::stacks, rank}); }

JobStatus RunningJob::status() const {
  JobStatus job = require({Topic::status});
  if (const auto positions = job.seems_stuck ? ask({Topic::positions}) : std::nullopt) {
    render::add_verdict(job, *positions);
  }
  find_sites(job);
  return job;
}

/// The samples of a C++ rank have no place, so a few of its stacks stand in for them.
void RunningJob::find_sites(JobStatus& job) const {
  constexpr int kLooks = 5;
  for (analysis::Straggler& late : job.stragglers) {
    if (!late.site.empty()) continue;
    if (!sites_.contains(late.rank)) {
      std::map<std::string, int> seen{{"", 0}};
      for (int look = 0; look < kLooks; ++look) {
        for (const JobStatus::Rank& rank : stacks(late.rank).ranks) {
          if (rank.rank == late.rank && rank.state == "running" && !rank.detail.empty())
            ++seen[rank.detail];
        }
      }
      sites_[late.rank] =
          std::ranges::max_element(seen, {}, [](const auto& entry) { return entry.second; })->first;
    }
    late.site = sites_[late.rank];
  }
}

}  // namespace accel
