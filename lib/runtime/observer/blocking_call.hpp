// Finds out which system call a thread blocks in, and whether a signal would disturb that call.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace accel::detail {

/// The system call that a thread is blocked in, as read from /proc/self/task/THREAD/syscall.
struct BlockingCall {
  static constexpr long kNone = -1;

  /// Returns the thread's current call, or nothing if /proc does not show it, as in some sandboxes.
  static std::optional<BlockingCall> of(pid_t thread);

  /// True if the program cannot notice that a handler with SA_RESTART ran during this call.
  /// `in_collective` says that the thread is inside one of the runtime's collectives.
  bool survives_signal(bool in_collective) const;
  /// Returns the name of a common call, such as "poll", or else "system call 123".
  std::string name() const;

  bool operator==(const BlockingCall&) const = default;

  long number = kNone;  ///< kNone if the thread is running.
  std::array<std::uintptr_t, 6> arguments{};
};

}  // namespace accel::detail
