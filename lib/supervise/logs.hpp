#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/os/fd.hpp"
#include "plan/job.hpp"

namespace accel::supervise {

/// $TMPDIR, or /tmp.
std::string temporary_folder(const Environment& environment);

/// A job's log files, laid out as torchrun's: RUN/attempt_N/LOCAL_RANK/stdout.log. A file that
/// cannot be written is a warning and never ends the job.
class Logs {
 public:
  using Sink = std::function<void(std::string_view)>;

  /// Throws an Error if logs are wanted and their folder cannot be made.
  Logs(const plan::JobSpec& job, const Environment& environment);

  /// Empty if nothing is logged.
  const std::string& folder() const { return folder_; }

  /// Where the "stdout" or "stderr" of a rank is logged. Null if it is not.
  Sink open(int attempt, int slot, const plan::RankPlan& rank, std::string_view stream);

  /// Writes report.json for the attempt, and for the job so far.
  void keep_report(int attempt, std::string_view json);

 private:
  Sink open_file(const std::string& path);

  const plan::OutputSpec& output_;
  std::string folder_;
  bool warned_ = false;
};

}  // namespace accel::supervise
