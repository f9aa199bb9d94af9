// Clean-up that depends on whether the program succeeds.
#pragma once

#include <functional>

namespace accel::detail {

/// Calls `action` at exit, with whether the exit code is 0, unless `run_postponed` does so sooner.
void postpone(std::function<void(bool succeeds)> action);

/// For a program that goes on.
void run_postponed();

}  // namespace accel::detail
