#pragma once

#include "placement/layout.hpp"

namespace accel::placement {

/// Prints a dry run: each command, with the names but not the values of the variables that travel.
void preview(const Layout& layout, const text::Strings& warnings, bool as_json);

}  // namespace accel::placement
