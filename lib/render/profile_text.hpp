// Renders what `accel profile` prints.
#pragma once

#include <string>

#include "analysis/profile/profile.hpp"
#include "base/text.hpp"

namespace accel::render {

/// Returns the tables of the hottest lines: for the ranks, their loader workers, and any other
/// threads and processes that run the user's code.
std::string hot_lines_text(const analysis::Profile& profile);

/// Returns sentences on what the trace holds of each rank, and on why anything is missing.
text::Strings profile_notes(const analysis::Profile& profile);

}  // namespace accel::render
