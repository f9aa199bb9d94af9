#pragma once

#include <sys/types.h>

#include <vector>

namespace accel::detail {

/// The stack of another thread of this process, as backtrace() gives it. Empty if that thread does
/// not answer soon, or if asking could disturb it. Only one thread may call this.
std::vector<void*> stack_of_thread(pid_t thread);

}  // namespace accel::detail
