// Runs a shell command that the user gave, such as --health_check or --on_failure, with a timeout.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "supervise/child.hpp"
#include "supervise/saves/activity.hpp"

namespace accel::supervise {

/// If the command is still writing files or uploading when `timeout` runs out, it gets up to
/// --shutdown_timeout longer before it is killed.
class Hook {
 public:
  /// `fault` says what went wrong, as in "exited with code 1: no GPU". It is empty on success.
  using OnEnd = std::function<void(const std::string& fault)>;

  /// If `shown`, the command's stdout and stderr go to accel's stderr.
  Hook(const Context& context, std::string command, double timeout, bool shown);

  /// Starts the command with `variables` added to accel's own environment; the ranks' variables are
  /// not set. An earlier run that has not ended is killed.
  void run(const Environment& variables, OnEnd on_end);
  void cancel();
  bool running() const { return process_ != nullptr; }
  bool has_run() const { return last_run_ != nullptr; }
  /// Stops relaying the output of the processes that the last run has left behind.
  void close_output();
  /// Calls `then` when the current run ends, or at once if the command is not running.
  void when_idle(std::function<void()> then);

 private:
  void enforce_deadline(double deadline);
  void finish(const std::string& fault);

  const Context& context_;
  std::string command_;
  double timeout_;
  bool shown_;
  std::unique_ptr<Child> process_;
  /// Keeps the last run's pipes open, so that its background processes do not die of SIGPIPE.
  std::unique_ptr<Child> last_run_;
  std::string output_;  ///< The last bytes of the command's output, for the error message.
  Activity activity_;
  OnEnd on_end_;
  std::function<void()> on_idle_;
  Timer deadline_;
};

}  // namespace accel::supervise
