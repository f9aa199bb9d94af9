#pragma once

#include "command.hpp"
#include "plan/plan.hpp"

namespace accel {

/// From a cluster's file system, on a bad day.
inline constexpr double kTimeToImportTorch = 120;

/// Learns those facts of this machine that the options make the planner need, and plans.
std::variant<plan::JobSpec, plan::Placement> plan_here(const config::Options& options,
                                                       host::Host& host, text::Strings& warnings);

/// Says why this launcher will not run its job, also to the job's other launchers: they would wait
/// until their timeout, and then blame the network. Returns the exit code.
int refuse_job(const Invocation& invocation, const Error& why);

/// The whole of `main` for an accel that another one started, through ssh or mpirun.
int run_remote_launcher();

}  // namespace accel
