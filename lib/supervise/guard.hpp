// accel runs as two processes, so that the job ends even if one of them is killed outright.
#pragma once

#include <functional>

#include "base/events.hpp"
#include "base/os/fd.hpp"

namespace accel::supervise {

/// Runs `body` in a child that has a session of its own and adopts every orphan below it, and
/// returns its exit code. This process, the front, only passes on the signals that it gets, through
/// the pipe given to `body`. Whatever `body` leaves running is killed, also if it dies.
int guarded(const std::function<int(Fd signals)>& body);

/// The supervising end of that pipe.
class Signals {
 public:
  /// `on_signal` gets INT, TERM, HUP, QUIT, USR1, USR2, TSTP, CONT and WINCH as the front does,
  /// and SIGKILL if the front has died. SIGTERM also counts when it is sent to this process alone,
  /// so it may arrive twice.
  Signals(asio::io_context& io, Fd pipe, std::function<void(int)> on_signal);

 private:
  void await();

  Watch pipe_;
  Watch own_sigterm_;
  std::function<void(int)> on_signal_;
};

}  // namespace accel::supervise
