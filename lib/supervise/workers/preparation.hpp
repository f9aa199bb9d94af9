#pragma once

#include <functional>
#include <optional>
#include <string>

#include "supervise/hook.hpp"
#include "supervise/workers/fork_server.hpp"
#include "supervise/workers/gpu_watch.hpp"

namespace accel::supervise {

/// Gets this machine ready for an attempt: the last one's output is read and its GPU memory
/// freed, the fork server forks, and the machine's health is checked.
class Preparation {
 public:
  /// `on_result` gets why the machine is unfit, or nothing. The check is repeated while it is.
  Preparation(const Context& context, const plan::JobSpec& job, GpuWatch& gpus,
              Hook::OnEnd on_result);

  void begin();
  void cancel();
  /// Empty unless it waits for something.
  std::string awaited() const;

  /// What starts the ranks.
  Spawner spawner();
  /// Ends the forked processes that have not become ranks.
  void discard_rest();
  /// Calls `then` with the best way to start one more process of the job's Python.
  void spare_python(std::function<void(const Spawner&)> then);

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
  bool healthy_ = false;  ///< Whether the last health check passed.
  double pause_ = 1;      ///< Before the next check after a failure. It grows over the whole job.
  bool wanted_ = false;
  bool forking_ = false;
};

}  // namespace accel::supervise
