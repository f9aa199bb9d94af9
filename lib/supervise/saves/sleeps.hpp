// Tells a process that pauses in its work from one that waits for work that will never come.
#pragma once

#include <sys/types.h>

namespace accel::supervise {

/// Whether a thread of the process is running, or is in a sleep that ends within `seconds`. Also
/// true if the kernel does not show what the threads wait for.
bool runs_within(pid_t pid, double seconds);

}  // namespace accel::supervise
