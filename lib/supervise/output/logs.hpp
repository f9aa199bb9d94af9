#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/file_queue.hpp"
#include "base/log.hpp"
#include "plan/job.hpp"

namespace accel::supervise {

/// $TMPDIR, or /tmp.
std::string temporary_folder(const Environment& environment);

/// Replaces a file in one step, for readers that may come at any time. Returns what went wrong.
std::string replace_file(const std::string& path, std::string_view content);

/// A job's log files, laid out as torchrun's: RUN/attempt_N/LOCAL_RANK/stdout.log, with
/// accel's own messages and trace in RUN/accel.log, and a link RUN/ranks/RANK to each rank's
/// newest. A file that cannot be written, or only after a stall, is a warning and never holds up
/// the job.
class Logs {
 public:
  using Sink = std::function<void(std::string_view)>;

  /// Throws an Error if logs are `wanted` and their folder cannot be made.
  Logs(const config::OutputOptions& output, const std::string& job_id, bool wanted,
       const Environment& environment);

  /// Empty if nothing is logged.
  const std::string& folder() const { return folder_; }

  /// Called in the process that is to write them.
  void start_writing();
  bool is_behind() const { return queue_.is_behind(); }
  /// Whether all is written, or else has been given up on.
  bool is_settled();
  /// Waits a bounded time for all to be written, and says whether it is.
  bool flush() const;

  /// Where one of a rank's streams is logged. Null if it is not.
  Sink open(int attempt, const plan::RankPlan& rank, bool is_stderr);

  /// Makes LOG_DIR/latest lead to this run.
  void mark_as_latest();
  /// Replaces a file of the run in one step, for readers that may come at any time.
  void keep(const std::string& name, std::string_view content);

 private:
  Sink open_file(const std::string& path, bool warns = true);
  void link(const std::string& path, const std::string& target);
  void warn_of_fault(bool at_end = false);

  const config::OutputOptions& output_;
  std::string folder_;
  FileQueue queue_{"the file system of the logs does not answer"};
  std::optional<log::Override<log::Writer>> trace_;
};

}  // namespace accel::supervise
