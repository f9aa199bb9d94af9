// Two ways to wait in the event loop. Once either is destroyed, its callback is never called.
#pragma once

#include <functional>
#include <memory>

#include "base/os/fd.hpp"

namespace asio {
class io_context;
}

namespace accel {

/// Seconds on a clock that only moves forward.
double now();

class Timer {
 public:
  explicit Timer(asio::io_context& io);

  /// Replaces any earlier deadline.
  void start(double seconds, std::function<void()> callback);
  void cancel();
  bool running() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Owns a descriptor, makes it non-blocking, and tells when it can be read.
class Watch {
 public:
  Watch(asio::io_context& io, Fd fd);

  int fd() const;
  /// Calls back once. Does nothing while an earlier call still waits.
  void when_readable(std::function<void()> callback);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace accel
