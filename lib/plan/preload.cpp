// Decides whether ranks are forked from a fork server (--preload), and plans how to start that
// server.
#include <fmt/format.h>

#include "host/programs.hpp"
#include "plan/planner.hpp"

namespace accel::plan {
namespace {

/// Returns why this job cannot use --preload, or an empty string if it can.
std::string why_not_preloadable(const Planner& planner) {
  const JobSpec& job = planner.job;
  if (job.devices.kind == DeviceKind::xla) return "torch_xla starts the ranks";
  if (!job.can_preload)
    return fmt::format("'{}' is not a Python script or module", job.argv.front());
  // Do not fork pinned ranks if an OpenMP affinity variable is set. OpenMP reads its CPUs once,
  // when the forking process loads it, so every forked rank would get the same CPUs.
  for (const char* name : {"OMP_PLACES", "OMP_PROC_BIND", "GOMP_CPU_AFFINITY"}) {
    if (!job.cpus.empty() && (planner.inherits(name) || job.variables.contains(name)))
      return fmt::format("{} would bind all ranks to the same cores", name);
  }
  return "";
}

}  // namespace

void plan_preload(Planner& planner) {
  const config::ProgramOptions& program = planner.options.program;
  if (!program.preload || program.command.empty()) return;
  if (const std::string why = why_not_preloadable(planner); !why.empty())
    return planner.warn("--preload is off: " + why);
  planner.job.fork_server_folder = host::fork_server_folder(planner.host);
}

ForkServerPlan fork_server_of(const JobSpec& job, const Environment& inherited) {
  const Membership anywhere{.interface = std::string(job.cluster.launchers > 1 ? kAuto : "")};
  const RankPlan first = assign(job, anywhere, inherited).front();
  ForkServerPlan plan{.script = job.fork_server_folder + "/start.py",
                      .argv = job.argv,
                      .environment = environment_of(first, inherited),
                      .cpus = first.cpus,
                      .modules = job.options.program.preload_modules,
                      .out = first.out,
                      .err = first.err};
  // Keep CUDA_VISIBLE_DEVICES out of the fork server's environment if it may differ between ranks.
  // Launchers that a scheduler starts on one machine learn its value only once they have connected.
  const bool devices_differ = job.virtual_local_rank || !job.devices.identities.empty();
  Environment variables = first.variables;
  if (!job.devices.identities.empty()) variables.try_emplace(job.devices.variable);
  for (const auto& [name, value] : variables) {
    const auto common = job.variables.find(name);
    const bool shared = common != job.variables.end() && common->second == value &&
                        !(name == job.devices.variable && devices_differ);
    if (shared || name == "PYTHONPATH") continue;
    plan.environment.erase(name);
    plan.rank_variables.push_back(name);
  }
  const auto rest = lookup(plan.environment, "PYTHONPATH");
  plan.environment["PYTHONPATH"] = job.fork_server_folder + (rest ? ":" + *rest : "");
  return plan;
}

}  // namespace accel::plan
