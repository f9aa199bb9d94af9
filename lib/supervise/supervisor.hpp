#pragma once

#include "host/host.hpp"
#include "plan/job.hpp"

namespace accel::supervise {

/// Runs the job to its end, restarts included, reports on it, and returns accel's exit code.
int run(const plan::JobSpec& job, const host::Host& host);

}  // namespace accel::supervise
