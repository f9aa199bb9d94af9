// `accel ps`, `status`, `stacks` and `top`.
#include <sys/ioctl.h>
#include <unistd.h>

#include <filesystem>

#include <fmt/format.h>

#include <accel/contract.hpp>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "command.hpp"
#include "host/shared_library.hpp"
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
    analysis::JobStatus summary = job.summary();
    if (summary.state != "unknown" || !job.has_ended()) jobs.push_back(std::move(summary));
  }
  if (invocation.flags.is_on("json")) return answer_with(render::jobs_json(jobs));
  if (!jobs.empty()) return answer_with(render::jobs_text(jobs));
  log::info("no job of yours runs on this machine");
  return 0;
}

int show_ending(const std::string& name, bool as_json) {
  constexpr std::size_t kLargestReport = 256 << 20;
  const std::string folder = run_folder(name), path = folder + "/report.json";
  std::error_code ignored;
  const bool reported = std::filesystem::is_regular_file(path, ignored);
  if (!reported && !std::filesystem::exists(folder + "/accel.log", ignored)) {
    throw Error(
        fmt::format("'{}' holds no run of accel; give the folder of --log_dir, or one run's in it",
                    text::printable(name)),
        kExitFailure);
  }
  const auto bytes = reported ? read_file(path, kLargestReport) : "{}";
  if (!bytes) throw_errno("cannot read " + text::printable(path));
  const auto job = analysis::ended_job(*bytes, folder);
  if (!job)
    throw Error(
        text::printable(path) + " is damaged; accel.log beside it may say how the run ended",
        kExitFailure);
  return as_json ? answer_with(render::status_json(*job))
                 : answer_with(render::status_text(*job, output_width()));
}

int show_status(const Invocation& invocation) {
  const std::string name = job_named(invocation);
  const bool as_json = invocation.flags.is_on("json");
  const auto running = RunningJob::find(name);
  if (!running) return show_ending(name, as_json);
  const analysis::JobStatus job = running->status();
  return as_json ? answer_with(render::status_json(job))
                 : answer_with(render::status_text(job, output_width()));
}

int show_stacks(const Invocation& invocation) {
  const std::string name = job_named(invocation);
  const auto running = RunningJob::find(name);
  if (!running) {
    throw Error(
        fmt::format(
            "no job runs here with its logs in '{}'; 'accel status' shows how that one ended",
            text::printable(name)),
        kExitFailure);
  }
  const int rank =
      invocation.flags.given("rank") ? static_cast<int>(invocation.flags.integer("rank")) : -1;
  const analysis::JobStatus job = running->stacks(rank);
  if (job.ranks.empty())
    throw Error(fmt::format("job {} shows no ranks here; it is {}", job.card.id, job.state),
                kExitFailure);
  if (rank >= 0 && std::ranges::count(job.ranks, rank, &analysis::RankStatus::rank) == 0) {
    throw Error(fmt::format("there is no rank {}; the job has {}", rank,
                            text::count(std::ssize(job.ranks), "rank")));
  }
  return invocation.flags.is_on("json") ? answer_with(render::stacks_json(job, rank))
                                        : answer_with(render::stacks_text(job, rank));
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
  const analysis::JobInfo card = running->summary().card;
  show(top::source_of(*running), log::use_colour(STDOUT_FILENO));
  if (running->has_ended()) {
    card.logs.empty() ? answer_with(fmt::format("job {} has ended\n", card.id))
                      : show_ending(card.logs, false);
  }
  std::fflush(stdout);
  std::_Exit(0);  // The screen's thread may still be waiting for the job.
}

}  // namespace

std::vector<Subcommand> watch_commands() {
  return {{.name = "ps",
           .summary = "List your jobs on this machine",
           .examples = {"accel ps", "accel ps --json"},
           .flags = {"json"},
           .run = list_jobs},
          {.name = "status",
           .operands = "[JOB]",
           .summary = "Show what each rank of a job is doing; JOB is an id, a pid or a log folder",
           .examples = {"accel status", "accel status logs/latest --json"},
           .flags = {"json"},
           .run = show_status},
          {.name = "top",
           .operands = "[JOB]",
           .summary = "Watch a job live",
           .examples = {"accel top"},
           .run = show_top},
          {.name = "stacks",
           .operands = "[JOB]",
           .summary = "Print where each rank stands, while the job goes on",
           .examples = {"accel stacks", "accel stacks --rank 3"},
           .flags = {"rank", "json"},
           .run = show_stacks}};
}

}  // namespace accel
