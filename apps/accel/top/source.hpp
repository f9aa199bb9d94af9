#pragma once

#include "../jobs.hpp"
#include "view.hpp"

namespace accel::top {

/// Makes views of the job, and keeps the history for their graphs.
Source source_of(const RunningJob& job);

}  // namespace accel::top
