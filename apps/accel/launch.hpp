// The parts of `accel launch` that main() and other subcommands also call: planning a job, refusing
// one, and running one for an accel on another host.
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

/// Does the work of main() when another accel started this one through ssh or mpirun: receives the
/// job, runs this host's ranks and returns the exit code.
int run_remote_launcher();

}  // namespace accel
