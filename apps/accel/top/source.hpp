// Turns a running job's status into the views that `accel top` draws.
#pragma once

#include "../jobs.hpp"
#include "view.hpp"

namespace accel::top {

/// Returns a Source that asks `job` at each call, and remembers past values for the graphs.
Source source_of(const RunningJob& job);

}  // namespace accel::top
