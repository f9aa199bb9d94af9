#include "jobs.hpp"

#include <algorithm>
#include <filesystem>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "base/text.hpp"
#include "ended_jobs.hpp"
#include "render/report.hpp"
#include "supervise/control/client.hpp"

namespace accel {
namespace {

using analysis::JobStatus;
using protocol::GetStatus;
using supervise::ControlAddress;
using Topic = GetStatus::Topic;

std::optional<analysis::StatusReplies> ask_for_status(const ControlAddress& socket,
                                                      const GetStatus& request) {
  const bool is_quick = request.topic == Topic::summary || request.topic == Topic::status;
  const auto reply =
      supervise::ask_launcher(socket, {.request = wrap(request),
                                       .timeout = is_quick ? 1.0 : 4.0,
                                       .everywhere = request.topic != Topic::summary});
  if (!reply) return std::nullopt;
  analysis::StatusReplies answer{reply->job, reply->seconds};
  for (const auto& [host, body] : reply->machines) {
    answer.machines.push_back(
        protocol::from_body<analysis::MachineStatus>(body).value_or(analysis::MachineStatus{host}));
  }
  return answer;
}

}  // namespace

std::string run_folder(const std::string& name) {
  std::error_code error;
  const auto latest = std::filesystem::canonical(name + "/latest", error);
  return error ? std::filesystem::canonical(name, error) : latest;
}

std::vector<RunningJob> RunningJob::all() {
  std::vector<RunningJob> jobs;
  const std::vector<ControlAddress> sockets = supervise::find_control_sockets();
  for (const ControlAddress& socket : sockets) {
    const auto same = std::ranges::find(jobs, socket.id, &RunningJob::id);
    (same == jobs.end() ? jobs.emplace_back() : *same).sockets_.push_back(socket);
  }
  for (RunningJob& job : jobs) job.known_sockets_ = sockets;
  return jobs;
}

std::optional<RunningJob> RunningJob::find(const std::string& name) {
  const std::vector<RunningJob> jobs = all();
  if (name.empty() && jobs.size() > 1) {
    text::Strings ids(jobs.size());
    std::ranges::transform(jobs, ids.begin(), &RunningJob::id);
    throw Error(fmt::format(
        "{} jobs are running here ({}); add the id of the job that you mean. 'accel ps' lists them",
        jobs.size(), text::list(ids)));
  }
  for (const RunningJob& job : jobs) {
    for (const ControlAddress& socket : job.sockets_) {
      if (name.empty() || name == socket.id || name == std::to_string(socket.pid)) return job;
    }
  }
  if (std::error_code ignored; !std::filesystem::is_directory(name, ignored)) return std::nullopt;
  const std::string folder = text::printable(run_folder(name));
  for (const RunningJob& job : jobs) {
    for (const ControlAddress& socket : job.sockets_) {
      const auto answer = ask_for_status(socket, {});
      if (answer && answer->info.logs == folder) return job;
    }
  }
  return std::nullopt;
}

RunningJob RunningJob::require_running(const std::string& name) {
  if (auto job = find(name)) return std::move(*job);
  find_ended_job(name);  // Throws if `name` names no job at all.
  throw Error(fmt::format("'{0}' is not a running job on this machine; 'accel status {0}' shows "
                          "how that job ended",
                          text::printable(name)),
              kExitFailure);
}

// Finds the job's sockets again after its id, and so their names, changed. A renamed socket has one
// of our pids and did not exist before. The pid alone would not do, since launchers in different
// containers may all have pid 1.
void RunningJob::follow_new_id() const {
  const std::vector<RunningJob> jobs = all();
  if (std::ranges::count(jobs, id(), &RunningJob::id) > 0) return;
  const auto is_ours_renamed = [this](const ControlAddress& socket) {
    return std::ranges::count(sockets_, socket.pid, &ControlAddress::pid) > 0 &&
           std::ranges::count(known_sockets_, socket) == 0;
  };
  for (const RunningJob& job : jobs) {
    if (std::ranges::any_of(job.sockets_, is_ours_renamed)) return void(sockets_ = job.sockets_);
  }
}

bool RunningJob::has_ended() const {
  follow_new_id();
  return std::ranges::count(all(), id(), &RunningJob::id) == 0;
}

void RunningJob::fail_without_answer() const {
  if (has_ended()) throw Error(fmt::format("job {} has just ended", id()), kExitFailure);
  throw Error(fmt::format("job {} does not answer; its launcher (pid {}) is suspended, or is "
                          "blocked on a file system",
                          id(), sockets_.front().pid),
              kExitFailure);
}

std::optional<analysis::StatusReplies> RunningJob::ask(const GetStatus& request) const {
  const bool is_summary = request.topic == Topic::summary;
  if (!is_summary) follow_new_id();
  std::optional<analysis::StatusReplies> best;
  for (const ControlAddress& socket : sockets_) {
    // Skip a launcher that does not answer a quick summary request: waiting for the real request to
    // time out on a frozen launcher would take longer.
    if (!is_summary && sockets_.size() > 1 && !ask_for_status(socket, {})) continue;
    if (auto answer = ask_for_status(socket, request)) best = std::move(answer);
    // A reply without ranks comes from the accel that only started mpirun. In that case go on to
    // the next socket, which belongs to a launcher that mpirun started.
    if (best && (is_summary || !JobStatus(*best).ranks.empty())) break;
  }
  return best;
}

std::vector<protocol::MachineReply> RunningJob::ask_machines(const protocol::Envelope& request,
                                                             double timeout) const {
  const auto has_answered = [](const auto& machine) { return !machine.body.is_null(); };
  // No machine answers through the accel that only started mpirun. The next socket then belongs to
  // a launcher that mpirun started.
  for (const ControlAddress& socket : sockets_) {
    auto reply = supervise::ask_launcher(socket, {request, timeout});
    if (reply && std::ranges::any_of(reply->machines, has_answered))
      return std::move(reply->machines);
  }
  return {};
}

std::vector<protocol::RankReply> RunningJob::ask_ranks(const protocol::AskRanks& request) const {
  std::vector<protocol::RankReply> replies;
  for (const auto& machine : ask_machines(wrap(request), request.timeout + 1)) {
    if (const auto ranks = protocol::from_body<protocol::AskRanks::Reply>(machine.body))
      replies.insert(replies.end(), ranks->begin(), ranks->end());
  }
  return replies;
}

JobStatus RunningJob::require(const GetStatus& request) const {
  if (const auto answer = ask(request)) return JobStatus(*answer);
  fail_without_answer();
}

JobStatus RunningJob::summary() const {
  JobStatus job(ask({}).value_or(analysis::StatusReplies{{id(), sockets_.front().pid}}));
  if (job.seems_stuck) job.state = "stuck";
  return job;
}

JobStatus RunningJob::overview() const {
  JobStatus job = summary();
  if (const auto answer = job.state == "running" ? ask({Topic::status}) : std::nullopt) {
    JobStatus whole(*answer);
    job.steps = whole.steps;
    job.pace = std::move(whole.pace);
    job.ranks = std::move(whole.ranks);
  }
  return job;
}

JobStatus RunningJob::stacks(int rank) const { return require({Topic::stacks, rank}); }

JobStatus RunningJob::status(bool with_history) const {
  JobStatus job = require({.topic = Topic::status, .history = with_history});
  if (const auto snapshots = job.seems_stuck ? ask({Topic::snapshots}) : std::nullopt)
    render::add_verdict(job, *snapshots);
  find_sites(job);
  return job;
}

// Sends Stop to each of the job's launchers on this machine. While ranks run, one launcher would
// pass it on to the others, but not while they are waiting to start or restart the ranks.
void RunningJob::stop() const {
  bool has_answered = false;
  for (const ControlAddress& socket : sockets_)
    has_answered |= supervise::ask_launcher(socket, {wrap(protocol::Stop{})}).has_value();
  if (has_answered || has_ended()) return;
  throw Error(fmt::format("job {0} does not answer; its launcher (pid {1}) is suspended, or is "
                          "blocked on a file system. The job may still stop when the launcher "
                          "resumes. 'kill {1}' resumes a suspended launcher and stops the job",
                          id(), sockets_.front().pid),
              kExitFailure);
}

/// Fills in the code location of each straggler (a rank that others wait for) that lacks one, as
/// C++ ranks do. Takes a few stacks of that rank, and uses the location that occurs most often.
void RunningJob::find_sites(JobStatus& job) const {
  constexpr int kStacksToTake = 5;
  for (analysis::Straggler& late : job.stragglers) {
    if (!late.site.empty()) continue;
    if (!sites_.contains(late.rank)) {
      std::map<analysis::Site, int> seen{{analysis::Site{}, 0}};
      for (int taken = 0; taken < kStacksToTake; ++taken) {
        for (const auto& [rank, reply] :
             ask_ranks(protocol::GetSnapshot{.only_threads = true}, late.rank)) {
          const analysis::RankSnapshot snapshot = analysis::rank_snapshot(reply);
          if (snapshot.waits.empty() && !snapshot.site.empty()) ++seen[snapshot.site];
        }
      }
      sites_[late.rank] =
          std::ranges::max_element(seen, {}, [](const auto& entry) { return entry.second; })->first;
    }
    late.site = sites_[late.rank];
  }
}

}  // namespace accel
