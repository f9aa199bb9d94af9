// Planning and starting a job on this machine, as far as other commands need it too.
#pragma once

#include "command.hpp"
#include "plan/plan.hpp"

namespace accel {

/// The timeout in seconds for `import torch`. It allows for a slow network file system.
inline constexpr double kTimeToImportTorch = 120;

/// Probes this machine for what the planner needs with these options, such as its GPUs, and adds
/// that to `host`. Returns the plan.
std::variant<plan::JobSpec, plan::Placement> plan_here(const config::Options& options,
                                                       host::Host& host, text::Strings& warnings);

/// Prints why this launcher will not run its job, and returns the exit code. The job's other
/// launchers are told too. Otherwise they would wait until their timeout, and blame the network.
int refuse_job(const Invocation& invocation, const Error& why);

/// The whole of `main` for an accel that another one started, through ssh or mpirun.
int run_remote_launcher();

}  // namespace accel
