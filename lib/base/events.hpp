// Waiting in the event loop, and beside it. A Timer or a Watch that is destroyed never calls back.
#pragma once

#include <functional>
#include <memory>
#include <thread>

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

/// Owns a descriptor, makes it non-blocking, and tells when it is ready.
class Watch {
 public:
  Watch(asio::io_context& io, Fd fd);

  int fd() const;
  // These call back once, and do nothing while an earlier call of either still waits.
  void when_readable(std::function<void()> callback) { await(false, std::move(callback)); }
  void when_writable(std::function<void()> callback) { await(true, std::move(callback)); }

 private:
  void await(bool writable, std::function<void()> callback);

  struct State;
  std::shared_ptr<State> state_;
};

/// A thread that takes no signals. Throws an Error if there can be no more.
std::thread start_thread(std::function<void()> body);

/// Blocks `signal`, and gives a descriptor from which it can be read instead.
Fd signal_descriptor(int signal);

}  // namespace accel
