// `accel ps`, `status`, `stacks`, `top` and `stop`: the commands that act on a job.
#include <sys/ioctl.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include <fmt/format.h>

#include <accel/contract.hpp>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "command.hpp"
#include "ended_jobs.hpp"
#include "host/shared_library.hpp"
#include "job/directory.hpp"
#include "jobs.hpp"
#include "render/status_data.hpp"
#include "render/status_text.hpp"
#include "top/source.hpp"

namespace accel {
namespace {

using nlohmann::json;

std::string job_named(const Invocation& invocation) {
  const text::Strings& problems = invocation.flags.problems();
  if (!problems.empty()) throw Error(text::join(problems, "\n"));
  return invocation.operands.empty() ? "" : invocation.operands.front();
}

int answer_with(const json& value) {
  fmt::print("{}\n", value.dump(2, ' ', false, json::error_handler_t::replace));
  return 0;
}

int answer_with(const std::string& text) {
  fmt::print("{}", text);
  return 0;
}

std::size_t output_width() {
  constexpr std::size_t kForPipes = 200;
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : kForPipes;
}

int list_jobs(const Invocation& invocation) {
  std::vector<analysis::JobStatus> jobs;
  for (const RunningJob& job : RunningJob::all()) {
    analysis::JobStatus summary = job.overview();
    if (summary.state != "unknown" || !job.has_ended()) jobs.push_back(std::move(summary));
  }
  if (invocation.flags.is_on("json")) return answer_with(render::jobs_json(jobs));
  if (!jobs.empty()) return answer_with(render::jobs_text(jobs));
  log::info("you have no running jobs on this machine");
  return 0;
}

int show_status(const Invocation& invocation) {
  const std::string name = job_named(invocation);
  const auto running = RunningJob::find(name);
  const analysis::JobStatus job = running ? running->status() : find_ended_job(name);
  return invocation.flags.is_on("json") ? answer_with(render::status_json(job))
                                        : answer_with(render::status_text(job, output_width()));
}

int stop_job(const Invocation& invocation) {
  const std::string name = job_named(invocation);
  if (name.empty()) throw Error("give the id of the job to stop; 'accel ps' lists your jobs");
  const auto running = RunningJob::find(name);
  if (!running) {
    const analysis::JobStatus job = find_ended_job(name);
    if (!job.exit_code)
      throw Error(fmt::format("job {} has no process on this machine to stop; {}", job.info.id,
                              job.verdict.substr(0, job.verdict.find('\n'))),
                  kExitFailure);
    log::info("job {} has already ended, with exit code {}", job.info.id, *job.exit_code);
    return 0;
  }
  running->stop();
  constexpr double kNoticeableWait = 1;
  std::optional<double> remind_at = now() + kNoticeableWait;
  while (!running->has_ended()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (!remind_at || now() < *remind_at) continue;
    remind_at.reset();
    log::info("waiting for job {} to end; its ranks have until --shutdown_timeout to save",
              running->id());
  }
  const auto records = job::Directory::of(contract::current_variables());
  if (records && std::ranges::count(records->newest_first(), running->id()) > 0) {
    log::info("job {0} has ended; 'accel status {0}' shows how", running->id());
  } else {
    log::info("job {} has ended", running->id());
  }
  return 0;
}

int show_stacks(const Invocation& invocation) {
  const RunningJob running = RunningJob::require_running(job_named(invocation));
  const int rank =
      invocation.flags.given("rank") ? static_cast<int>(invocation.flags.integer("rank")) : -1;
  const analysis::JobStatus job = running.stacks(rank);
  if (job.ranks.empty())
    throw Error(fmt::format("job {} has no ranks to show on this machine; its state is '{}'",
                            job.info.id, job.state),
                kExitFailure);
  if (rank >= 0 && std::ranges::count(job.ranks, rank, &analysis::RankStatus::rank) == 0) {
    throw Error(fmt::format("there is no rank {}; the job has {}", rank,
                            text::count(std::ssize(job.ranks), "rank")));
  }
  return invocation.flags.is_on("json") ? answer_with(render::stacks_json(job, rank))
                                        : answer_with(render::stacks_text(job, rank));
}

/// Returns what `accel top` leaves on the screen when its job ends.
std::string ending_of(const std::string& id, const std::string& log_dir) try {
  return render::status_text(find_ended_job(log_dir.empty() ? id : log_dir), output_width());
} catch (const Error&) {
  return fmt::format("job {} has ended\n", id);  // The job left no readable record of how it ended.
}

int show_top(const Invocation& invocation) {
  const host::Host host = host::probe(contract::current_variables());
  const auto running = RunningJob::find(job_named(invocation));
  const bool dumb = lookup(host.environment, "TERM").value_or("dumb") == "dumb";
  if (!running || dumb || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
    return show_status(invocation);
  const auto prefix = std::filesystem::path(host.accel).parent_path().parent_path();
  const host::SharedLibrary module(prefix / "lib/accel/top.so");
  auto* show = module ? module.find<decltype(accel_show_top)>("accel_show_top") : nullptr;
  if (!show) {
    log::warn("this accel was built without FTXUI, so it shows the status once");
    return show_status(invocation);
  }
  const std::string log_dir = running->summary().info.logs;
  show(top::source_of(*running), log::use_colour(STDOUT_FILENO));
  if (running->has_ended()) answer_with(ending_of(running->id(), log_dir));
  std::fflush(stdout);
  std::_Exit(0);  // The screen's thread may still be waiting for the job.
}

}  // namespace

std::vector<Subcommand> watch_commands() {
  return {{.name = "ps",
           .summary = "List your running jobs on this machine",
           .examples = {"accel ps", "accel ps --json"},
           .flags = {"json"},
           .run = list_jobs},
          {.name = "status",
           .operands = "[JOB]",
           .summary = "Show what a job is doing, or how it ended (JOB: id, pid or log directory)",
           .examples = {"accel status", "accel status logs/latest --json"},
           .flags = {"json"},
           .run = show_status},
          {.name = "top",
           .operands = "[JOB]",
           .summary = "Watch a job's ranks live, in a full-screen view",
           .examples = {"accel top"},
           .run = show_top},
          {.name = "stacks",
           .operands = "[JOB]",
           .summary = "Print each rank's stack trace, without stopping the job",
           .examples = {"accel stacks", "accel stacks --rank 3"},
           .flags = {"rank", "json"},
           .run = show_stacks},
          {.name = "stop",
           .operands = "JOB",
           .summary = "Stop a job on all its machines, and give its ranks time to save",
           .examples = {"accel stop 7f3a90c2"},
           .run = stop_job}};
}

}  // namespace accel
