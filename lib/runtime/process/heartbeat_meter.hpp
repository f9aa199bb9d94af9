#pragma once

#include <chrono>
#include <cstdint>

#include "protocol/shared/observer.hpp"

namespace accel::detail {

/// Tells what the rank has done from one heartbeat to the next. It belongs to the observer's
/// thread, whose own work it leaves out.
class HeartbeatMeter {
 public:
  protocol::Heartbeat take();
  /// The main thread has run a signal handler for the observer, which is no move of its own.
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
