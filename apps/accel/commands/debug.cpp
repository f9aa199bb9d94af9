// `accel debug`: attaches to a rank that waits at a breakpoint, or stops a running rank.
#include <fmt/format.h>

#include <accel/contract.hpp>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "command.hpp"
#include "ended_jobs.hpp"
#include "job/directory.hpp"
#include "jobs.hpp"
#include "supervise/debugging/attach_command.hpp"
#include "supervise/debugging/client.hpp"

namespace accel {
namespace {

/// Throws an Error that says where to debug `rank`. The host's name may have come through the
/// unauthenticated store, so accel leaves it to the user to log in there.
[[noreturn]] void refer_to_host(const std::string& id, int rank, const std::string& host,
                                const std::string& why) {
  const auto records = job::Directory::of(contract::current_variables());
  const auto record = records ? records->read(id) : std::nullopt;
  const std::string slurm_job = record ? record->started.slurm_job : "";
  throw Error(fmt::format("{} runs on {}; attach there with: {}", why, text::printable(host),
                          supervise::attach_command({id, rank, host, slurm_job})),
              kExitFailure);
}

[[noreturn]] void explain_absence(const std::string& name, int rank) {
  const std::string id = find_ended_job(name).info.id;  // Throws if `name` names no job at all.
  const auto records = job::Directory::of(contract::current_variables());
  if (const auto record = records && records->is_running(id) ? records->read(id) : std::nullopt)
    refer_to_host(id, rank, record->started.host, "job " + id);
  throw Error(
      fmt::format("job {0} is not running on this machine; 'accel status {0}' shows how it ended",
                  id),
      kExitFailure);
}

int debug_job(const Invocation& invocation) {
  const text::Strings& problems = invocation.flags.problems();
  if (!problems.empty()) throw Error(text::join(problems, "\n"));
  const std::string name = invocation.operands.empty() ? "" : invocation.operands.front();
  const bool is_chosen = invocation.flags.given("rank");
  int rank = is_chosen ? static_cast<int>(invocation.flags.integer("rank")) : 0;
  const auto running = RunningJob::find(name);
  if (!running) explain_absence(name, rank);

  using Rank = analysis::JobStatus::Rank;
  const analysis::JobStatus job = running->status();
  if (job.ranks.empty() && job.state == "running") {
    throw Error(fmt::format("mpirun has started the ranks of job {0} on other machines; run 'accel "
                            "debug {0}' on the machine of the rank",
                            job.info.id),
                kExitFailure);
  }
  if (job.ranks.empty() || job.state == "suspended") {
    throw Error(fmt::format("job {} has no running ranks; its state is '{}'. Try again when 'accel "
                            "status {}' shows it running",
                            job.info.id, job.state, job.info.id),
                kExitFailure);
  }
  const auto waiting = std::ranges::find(job.ranks, "breakpoint", &Rank::state);
  if (!is_chosen && waiting != job.ranks.end()) rank = waiting->rank;
  const auto wanted = std::ranges::find(job.ranks, rank, &Rank::rank);
  if (wanted == job.ranks.end()) {
    throw Error(fmt::format("there is no rank {}; the job has {}", rank,
                            text::count(std::ssize(job.ranks), "rank")));
  }
  if (wanted->state == "waiting" && waiting != job.ranks.end()) {
    log::warn(
        "rank {} waits in a collective, and may not stop before rank {} leaves its breakpoint",
        rank, waiting->rank);
  }

  std::vector<supervise::ControlAddress> launchers = supervise::find_control_sockets();
  std::erase_if(launchers, [&](const auto& each) { return each.id != running->id(); });
  if (supervise::attach_debugger(launchers, rank, /*follows_all=*/!is_chosen)) return 0;
  if (wanted->state == "unknown") {
    throw Error(fmt::format("the machine of rank {} does not answer; see 'accel status {}'", rank,
                            job.info.id),
                kExitFailure);
  }
  refer_to_host(running->id(), rank, wanted->host, fmt::format("rank {}", rank));
}

}  // namespace

Subcommand debug_command() {
  return {.name = "debug",
          .operands = "[JOB]",
          .summary = "Open pdb in a rank that waits at a breakpoint, or at its next step",
          .examples = {"accel debug", "accel debug 7f3a90c2 --rank 3"},
          .flags = {"rank"},
          .run = debug_job};
}

}  // namespace accel
