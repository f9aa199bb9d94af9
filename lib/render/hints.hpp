// The advice that the user is shown for each well-known cause of failure in analysis::Hint.
#pragma once

#include <string>

#include "analysis/hints.hpp"

namespace accel::render {

/// Returns the likely cause and what to try, or an empty string for an empty hint.
std::string hint_text(const analysis::Hint& hint);

}  // namespace accel::render
