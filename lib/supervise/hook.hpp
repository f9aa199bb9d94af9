#pragma once

#include <functional>
#include <memory>
#include <string>

#include "supervise/child.hpp"
#include "supervise/saves/activity.hpp"

namespace accel::supervise {

/// A shell command of the user's, with a deadline. A command that is saving or uploading at its
/// deadline gets the shutdown timeout too. What it writes goes to accel's stderr.
class Hook {
 public:
  /// Gets what went wrong, as in "exited with code 1: no GPU"; empty if nothing did.
  using OnEnd = std::function<void(const std::string& fault)>;

  Hook(const Context& context, std::string command, double timeout, bool shown);

  /// Replaces a run that has not ended. All that the command learns of the job is in `variables`.
  void run(const Environment& variables, OnEnd on_end);
  void cancel();
  bool running() const { return process_ != nullptr; }
  bool has_run() const { return last_run_ != nullptr; }
  /// Stops relaying the output of what the last run has left behind.
  void close_output();
  /// Calls `then` once no run goes on, which may be at once.
  void when_idle(std::function<void()> then);

 private:
  void watch(double deadline);
  void finish(const std::string& fault);

  const Context& context_;
  std::string command_;
  double timeout_;
  bool shown_;
  std::unique_ptr<Child> process_;
  std::unique_ptr<Child> last_run_;  ///< What it left running would die of a closed pipe.
  std::string output_;               ///< Its end.
  Activity activity_;
  OnEnd on_end_;
  std::function<void()> on_idle_;
  Timer deadline_;
};

}  // namespace accel::supervise
