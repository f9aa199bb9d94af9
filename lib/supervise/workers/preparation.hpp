// Gets this machine ready before each start or restart of its ranks.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "supervise/hook.hpp"
#include "supervise/workers/fork_server.hpp"
#include "supervise/workers/gpu_watch.hpp"

namespace accel::supervise {

/// The steps are, in order: wait until the last attempt's output has been read, wait until its GPU
/// memory is free, have the fork server fork the ranks' processes, and run --health_check.
class Preparation {
 public:
  /// `on_result` gets an empty string if the machine is ready, or else why its health check failed.
  /// A failed check is repeated until it passes, and `on_result` is called each time.
  Preparation(const Context& context, const plan::JobSpec& job, GpuWatch& gpus,
              Hook::OnEnd on_result);

  void begin();
  void cancel();
  /// Returns a text for the status, such as "waiting for the health check"; empty if nothing is
  /// awaited.
  std::string awaited() const;

  /// Returns the function that starts a rank: from the fork server if there is one, or else by
  /// exec.
  Spawner spawner();
  /// Ends the forked processes that have not become ranks.
  void discard_unused_children();
  /// Calls `then` with a function that starts one Python process besides the ranks, such as the one
  /// that hosts the rendezvous store. It uses the fork server if there is one.
  void with_python_spawner(std::function<void(const Spawner&)> then);

 private:
  void await_reader();
  void fork_ranks();
  void check_health();

  const plan::JobSpec& job_;
  Consoles& consoles_;
  job::Recorder& recorder_;
  GpuWatch& gpus_;
  const char* awaited_ = "";
  Hook::OnEnd on_result_;
  std::optional<ForkServer> fork_server_;
  Hook health_check_;
  Timer next_check_;
  bool healthy_ = false;  ///< True if the last health check passed.
  /// The seconds from a failed health check to the next check. It doubles, and is never reset.
  double retry_delay_ = 1;
  bool active_ = false;  ///< True from `begin` until `cancel`.
  bool forking_ = false;
};

}  // namespace accel::supervise
