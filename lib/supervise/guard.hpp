// accel runs as two processes, so that the job ends even if one of them is killed outright.
#pragma once

#include <functional>

#include "base/events.hpp"
#include "base/os/fd.hpp"
#include "base/process_tree.hpp"

namespace accel::supervise {

/// Forks the supervisor, runs `body` in it, and returns its exit code. The supervisor has a session
/// of its own and adopts every orphan below it. The calling process, the parent, only forwards its
/// signals through the pipe that `body` gets. When the supervisor exits or is killed, all processes
/// that it has left running are killed.
int guarded(const std::function<int(Fd signals)>& body);

/// Receives, in the supervisor, the signals that the parent process forwards.
class Signals {
 public:
  /// `on_signal` is called for each INT, TERM, HUP, QUIT, USR1, USR2, TSTP, CONT and WINCH that the
  /// parent process gets, and with SIGKILL if the parent dies. A SIGTERM that is sent directly to
  /// the supervisor counts too, so one SIGTERM to both processes is reported twice.
  Signals(asio::io_context& io, Fd pipe, std::function<void(int)> on_signal);

 private:
  void await();

  Watch pipe_;
  Watch own_sigterm_;
  std::function<void(int)> on_signal_;
};

/// Kills all descendants of this process when it goes out of scope, also during an exception.
struct KillDescendants {
  KillDescendants() = default;
  KillDescendants(const KillDescendants&) = delete;
  KillDescendants& operator=(const KillDescendants&) = delete;
  ~KillDescendants() { kill_descendants(); }
};

}  // namespace accel::supervise
