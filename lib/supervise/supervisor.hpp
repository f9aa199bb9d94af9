#pragma once

#include "host/host.hpp"
#include "plan/job.hpp"

namespace accel::supervise {

class Uplink;

// Both run the job to its end, report on it, and return accel's exit code.

/// `uplink` leads to the accel that started this one, if one did.
int run(const plan::JobSpec& job, const host::Host& host, Uplink* uplink = nullptr);
int run(plan::Placement placement, const host::Host& host);

}  // namespace accel::supervise
