// Tells a job's other launchers that this one will not start.
#pragma once

#include "host/host.hpp"
#include "plan/job.hpp"

namespace accel::rendezvous {

/// Joins the rendezvous only to deliver `job.refusal`. Without that, the others would wait until
/// their timeout and then blame the network. Returns once they know, or at the job's join timeout.
void deliver_refusal(const plan::JobSpec& job, const host::Host& host);

}  // namespace accel::rendezvous
