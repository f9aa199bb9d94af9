#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "base/events.hpp"
#include "base/os/process.hpp"

namespace accel {

/// Makes a child that runs the command.
using Spawner = std::function<pid_t(const Command&)>;

/// The one place that starts and reaps the children of a process that runs an event loop.
class Children {
 public:
  using OnExit = std::function<void(ExitStatus)>;

  explicit Children(asio::io_context& io);

  /// Spawns `command`. Its pid stays valid until `on_exit` is called or `forget` is.
  pid_t start(const Command& command, OnExit on_exit, const Spawner& spawner = spawn);

  /// Waits for an orphan as if `start` had spawned it.
  void adopt(pid_t pid, OnExit on_exit) { awaited_.emplace(pid, std::move(on_exit)); }

  /// Turns a child into a stray.
  void forget(pid_t pid);

  /// Children that nobody waits for: orphans that this process adopted as their subreaper.
  std::vector<pid_t> orphans() const;

 private:
  void await_exits();

  Watch sigchld_;
  std::unordered_map<pid_t, OnExit> awaited_;
};

}  // namespace accel
