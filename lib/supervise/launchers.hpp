// The workloads of a job that runs on other hosts.
#pragma once

#include <memory>

#include "plan/job.hpp"
#include "supervise/child.hpp"

namespace accel::supervise {

/// A launcher on each host. No rank starts until every host has planned its own, and what all
/// launchers say is shown once.
std::unique_ptr<Workload> ssh_launchers(const Context& context, const plan::Placement& placement);

/// One mpirun, whose tasks are the launchers.
std::unique_ptr<Workload> mpirun(const Context& context, const plan::Placement& placement);

}  // namespace accel::supervise
