// Measures whether this rank has done any work since `accel launch` last asked, to detect hangs.
#pragma once

#include <chrono>
#include <cstdint>

#include "protocol/shared/observer.hpp"

namespace accel::detail {

/// Answers the periodic heartbeat requests of `accel launch`, by comparing the rank's progress
/// counter, write calls and CPU time with those at the previous request. Only the thread in
/// observer.cpp may use it, and that thread's own CPU time is left out.
class HeartbeatMeter {
 public:
  protocol::Heartbeat take();
  /// Makes the next `take` ignore the main thread's CPU time. Call this when capturing that
  /// thread's stack: the signal handler that does so runs on it, and would make a hung rank look
  /// busy.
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
