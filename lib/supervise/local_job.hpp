// Runs this machine's part of a job: starts its ranks, watches them and restarts them.
#pragma once

#include "host/host.hpp"
#include "plan/job.hpp"
#include "supervise/parent.hpp"

namespace accel::supervise {

/// Runs the job to its end, reports on it, and returns accel's exit code.
int run(const plan::JobSpec& job, const host::Host& host, Parent& parent);

}  // namespace accel::supervise
