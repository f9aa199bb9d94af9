// Postpones clean-up until the program exits, when it is known whether the program succeeded.
#pragma once

#include <functional>

namespace accel::detail {

/// Calls `action` at exit, with true if the exit code is 0. `run_postponed` may call it sooner.
void postpone(std::function<void(bool succeeds)> action);

/// Calls all actions given to `postpone` now, with true, instead of at exit. Use it when the
/// program turns out to continue, as when it creates another NCCL backend.
void run_postponed();

}  // namespace accel::detail
