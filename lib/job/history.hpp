// Finds the earlier jobs that a launch continues: the one that the user resumes, and the launches
// of the same Slurm job before it was requeued.
#pragma once

#include <string>

#include "config/options.hpp"
#include "job/directory.hpp"

namespace accel::job {

/// Returns the record of the job that `name` names. Throws an Error if there is no such job, or if
/// it still runs or has finished.
Record find_resumable(const std::string& name, const Environment& environment);

/// Returns the History of a launch with these `options` in `folder`. Throws an Error if the launch
/// asks to resume a job that cannot be resumed.
config::History find_history(const config::Options& options, const std::string& folder,
                             const Environment& environment);

}  // namespace accel::job
