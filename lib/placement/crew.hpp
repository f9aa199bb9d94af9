#pragma once

#include "placement/layout.hpp"

namespace accel::placement {

/// Runs an ssh layout to its end, and returns the job's exit code. Nothing starts until every host
/// has answered, and what all launchers say is shown once.
int run_crew(const Layout& layout, const host::Host& host);

}  // namespace accel::placement
