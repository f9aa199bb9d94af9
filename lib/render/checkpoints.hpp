// Describes saves and resumes, for the log, the status and report.json.
#pragma once

#include <string>

#include "job/events.hpp"

namespace accel::render {

/// Returns one line, such as "saved step 37 to out/checkpoint-37 in 0.2 s". A path below
/// `working_folder` is shown relative to that folder.
std::string checkpoint_text(const protocol::Checkpoint& checkpoint,
                            const std::string& working_folder);

/// Returns an entry of the list "checkpoints" in report.json.
protocol::Json checkpoint_json(const job::Checkpointed& event, const std::string& working_folder);

}  // namespace accel::render
