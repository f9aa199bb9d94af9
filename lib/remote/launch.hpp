// Runs a job on other hosts, by starting a launcher on each through ssh or mpirun.
#pragma once

#include <memory>

#include "host/host.hpp"
#include "plan/job.hpp"
#include "supervise/child.hpp"

namespace accel::remote {

/// Runs the job to its end, reports on it, and returns accel's exit code.
int run(plan::Placement placement, const host::Host& host);

/// The workload of one ssh for each host. No rank starts until every host has planned its ranks,
/// and a message that all launchers print is shown once.
std::unique_ptr<supervise::Workload> ssh_launchers(const supervise::Context& context,
                                                   const plan::Placement& placement);

/// The workload of one mpirun, whose tasks are the launchers.
std::unique_ptr<supervise::Workload> mpirun(const supervise::Context& context,
                                            const plan::Placement& placement);

}  // namespace accel::remote
