// Reads how a job ended, from the record that accel keeps of each job (lib/job) or from the job's
// log folder.
#pragma once

#include <string>

#include "analysis/status.hpp"

namespace accel {

/// Returns the last status of a job that is not running on this machine. `name` is the job's id or
/// its log folder. If it is neither, throws an Error that says how to name a job.
analysis::JobStatus find_ended_job(const std::string& name);

}  // namespace accel
