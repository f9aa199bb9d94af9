// The far end of placement: what an accel does that ssh or mpirun started.
#pragma once

#include <functional>

#include "placement/request.hpp"

namespace accel::placement {

/// Takes a Request, enters its folder and environment, and gives it to `run`. Behind ssh it also
/// carries output one way and signals the other, and ends the launcher if the connection closes.
int serve(const std::function<int(const Request&)>& run);

}  // namespace accel::placement
