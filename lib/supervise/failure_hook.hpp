// Runs the user's --on_failure command, and gives it the report in the file $ACCEL_REPORT.
#pragma once

#include <optional>

#include "supervise/hook.hpp"
#include "supervise/output/run_files.hpp"
#include "supervise/workers/orphans.hpp"

namespace accel::supervise {

class FailureHook {
 public:
  /// If the job has no log folder, report.json is written to `scratch_folder`, unless that is "".
  FailureHook(const Context& context, const config::SupervisionOptions& options, RunFiles& files,
              std::string scratch_folder);

  /// Starts the --on_failure command, if there is one. `final` is true if the job will not restart.
  void run(bool final);
  bool running() const { return hook_.running(); }
  /// Calls `then` once the command is not running, in place of any function given earlier.
  void when_idle(std::function<void()> then) { hook_.when_idle(std::move(then)); }
  /// Waits for the command, ends the processes that it has left behind, and calls `then`.
  void finish(const std::function<void()>& then);

 private:
  std::string provide_report(bool final);

  const Context& context_;
  bool has_command_;
  RunFiles& files_;
  std::string scratch_folder_;
  Hook hook_;
  Fd report_in_memory_;
  std::optional<Orphans> orphans_;
};

}  // namespace accel::supervise
