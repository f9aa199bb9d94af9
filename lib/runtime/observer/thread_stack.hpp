// Takes the stack of another thread of this process, if that can be done without disturbing it.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace accel::detail {

struct ThreadStack {
  std::vector<void*> addresses;  ///< As backtrace() returns them; empty if no stack was taken.
  std::string system_call;       ///< Without a stack, the call that the thread blocks in, if known.
};

/// Returns the stack of `thread`, which takes it itself in a signal handler. Only one thread may
/// call this function.
///
/// A signal handler makes many system calls return early, even with SA_RESTART: sleeps, polls,
/// waits with a timeout, and writes that are partly done. A thread that blocks in such a call gets
/// no signal, and so gives no stack. Neither does a thread that blocks all real-time signals.
ThreadStack stack_of_thread(pid_t thread);

}  // namespace accel::detail
