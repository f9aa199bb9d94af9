// Reads how a job ended, from its record or from its log folder.
#pragma once

#include <string>

#include "analysis/status.hpp"

namespace accel {

/// `name` is a job's id or a log folder, for a job that does not run on this machine. Throws an
/// Error that says how to name a job if it is neither.
analysis::JobStatus find_ended_job(const std::string& name);

}  // namespace accel
