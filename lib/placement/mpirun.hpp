#pragma once

#include "placement/layout.hpp"

namespace accel::placement {

/// Runs the layout's mpirun to its end, and returns the job's exit code.
int run_mpirun(const Layout& layout, const host::Host& host);

}  // namespace accel::placement
