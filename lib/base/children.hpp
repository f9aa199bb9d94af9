// Starts child processes, and reports their exits through the event loop.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "base/events.hpp"
#include "base/os/process.hpp"

namespace accel {

/// A function that starts a child for a command and returns its pid. It either executes the
/// command, or has the fork server of --preload fork a Python process that has already done its
/// imports.
using Spawner = std::function<pid_t(const Command&)>;

/// Starts and reaps all children of a process that runs an event loop. No other code in that
/// process may reap children.
class Children {
 public:
  using OnExit = std::function<void(ExitStatus)>;

  explicit Children(asio::io_context& io);

  /// Starts `command` and returns its pid. The pid cannot be reused by another process until
  /// `on_exit` or `forget` is called.
  pid_t start(const Command& command, OnExit on_exit, const Spawner& spawner = spawn);

  /// Calls `on_exit` when the orphan `pid` exits, as if `start` had started it.
  void adopt(pid_t pid, OnExit on_exit) { awaited_.emplace(pid, std::move(on_exit)); }

  /// Stops waiting for a child. The child then counts among the `orphans`.
  void forget(pid_t pid);

  /// Returns the children that nobody waits for, such as processes that this process inherited as
  /// their subreaper.
  std::vector<pid_t> orphans() const;

 private:
  void await_exits();

  Watch sigchld_;
  std::unordered_map<pid_t, OnExit> awaited_;
};

}  // namespace accel
