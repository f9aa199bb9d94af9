// The part of `accel debug` that talks to a job's launchers and shows their prompts.
#pragma once

#include <vector>

#include "supervise/control/address.hpp"

namespace accel::supervise {

/// Attaches this process's terminal to `rank`, and returns true once the user has detached or the
/// rank has ended. If `follows_all` is true, the prompts of other ranks are shown too.
/// Returns false at once if none of the `launchers` can reach the rank. Throws an Error if the rank
/// cannot be debugged.
bool attach_debugger(const std::vector<ControlAddress>& launchers, int rank, bool follows_all);

}  // namespace accel::supervise
