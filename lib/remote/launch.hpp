// Runs a job on other hosts, by starting a launcher on each through ssh or mpirun.
#pragma once

#include <memory>

#include "host/host.hpp"
#include "plan/job.hpp"
#include "supervise/child.hpp"

namespace accel::remote {

/// Runs the job to its end, reports on it, and returns accel's exit code.
int run(plan::Placement placement, const host::Host& host);

/// Returns a Workload that starts accel on each host with one ssh per host. No rank starts until
/// every host has planned its ranks, and a message that all hosts print is shown once.
std::unique_ptr<supervise::Workload> ssh_launchers(const supervise::Context& context,
                                                   const plan::Placement& placement);

/// Returns a Workload that runs one mpirun, each of whose tasks is an accel that runs ranks.
std::unique_ptr<supervise::Workload> mpirun(const supervise::Context& context,
                                            const plan::Placement& placement);

}  // namespace accel::remote
