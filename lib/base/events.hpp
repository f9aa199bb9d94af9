// Timers and descriptor watches for the event loop, and threads that run beside the loop. A Timer
// or a Watch never calls back after it is destroyed.
#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "base/os/fd.hpp"

namespace asio {
class io_context;
}

namespace accel {

/// Returns the time in seconds on a monotonic clock.
double now();

/// A one-shot timer whose callback runs in the event loop.
class Timer {
 public:
  explicit Timer(asio::io_context& io);

  /// Calls `callback` after `seconds`. Any earlier deadline and callback are dropped.
  void start(double seconds, std::function<void()> callback);
  void cancel();
  bool running() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Owns a descriptor, makes it non-blocking, and calls back from the event loop when it is ready.
class Watch {
 public:
  Watch(asio::io_context& io, Fd fd);

  int fd() const;
  // Each of these two methods calls back once. A call is ignored while an earlier call of either
  // method is still waiting.
  void when_readable(std::function<void()> callback) { await(false, std::move(callback)); }
  void when_writable(std::function<void()> callback) { await(true, std::move(callback)); }

 private:
  void await(bool writable, std::function<void()> callback);

  struct State;
  std::shared_ptr<State> state_;
};

/// Starts a thread with all signals blocked. Throws an Error if the limit on threads is reached.
std::thread start_thread(std::function<void()> body);

/// Blocks `signal`, and returns a signalfd from which the signal can be read instead.
Fd signal_descriptor(int signal);

}  // namespace accel
