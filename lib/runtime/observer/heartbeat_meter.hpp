// Measures whether the rank has moved since the supervisor's last heartbeat request.
#pragma once

#include <chrono>
#include <cstdint>

#include "protocol/shared/observer.hpp"

namespace accel::detail {

/// Compares the rank's progress, writes and CPU time between two heartbeats. Only the observer
/// thread may use it, and that thread's own CPU time is left out.
class HeartbeatMeter {
 public:
  protocol::Heartbeat take();
  /// Ignores the main thread's CPU time in the next heartbeat. Call this for a snapshot, because
  /// the signal handler that takes the stack runs on the main thread.
  void excuse_main_thread() { excused_ = true; }

 private:
  struct Reading {
    std::uint64_t progress;
    bool waiting;
    bool main_waiting;
    std::uint64_t main_writes;
    std::chrono::nanoseconds time;
    std::chrono::nanoseconds main_cpu;
    std::chrono::nanoseconds process_cpu;
  };

  static Reading read();

  Reading last_ = read();
  bool excused_ = false;
};

}  // namespace accel::detail
