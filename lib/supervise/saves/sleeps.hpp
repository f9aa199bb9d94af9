// Distinguishes a process that sleeps briefly during its work from one that is blocked for good.
#pragma once

#include <sys/types.h>

namespace accel::supervise {

/// True if a thread of the process is running, or is in a sleep that ends within `seconds`. Also
/// true if the kernel does not show what the threads wait for.
bool runs_within(pid_t pid, double seconds);

}  // namespace accel::supervise
