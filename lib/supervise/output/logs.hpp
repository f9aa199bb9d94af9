// Writes a job's log files, in the same layout as torchrun.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/file_queue.hpp"
#include "base/log.hpp"
#include "plan/job.hpp"

namespace accel::supervise {

/// Returns $TMPDIR, or /tmp if that is not set.
std::string temporary_folder(const Environment& environment);

/// Replaces a file atomically, so that a reader never sees a part of it. Returns an error message,
/// or an empty string on success.
std::string replace_file(const std::string& path, std::string_view content);

/// A rank's output goes to RUN/attempt_N/LOCAL_RANK/stdout.log and stderr.log, and the link
/// RUN/ranks/RANK points to the rank's newest folder. accel's own messages and its trace go to
/// RUN/accel.log. A failing or stalled disk causes a warning, and never holds up the job.
class Logs {
 public:
  using Sink = std::function<void(std::string_view)>;

  /// Throws an Error if logs are `wanted` and their folder cannot be made.
  Logs(const config::OutputOptions& output, const std::string& run_id, bool wanted,
       const Environment& environment);

  /// Returns the run's folder, or an empty string if no logs are kept.
  const std::string& folder() const { return folder_; }

  /// Starts the writing thread. Call it in the supervisor, since a thread does not survive a fork.
  void start_writing();
  bool is_behind() const { return queue_.is_behind(); }
  /// True if everything has been written, or if the disk has stalled. Warns of any logs that are
  /// lost.
  bool is_settled();
  /// Waits up to a second for everything to be written. Returns false if that was not enough.
  bool flush() const;

  /// Returns the function that logs a rank's stdout or stderr, or null if that stream is not
  /// logged.
  Sink open(int attempt, const plan::RankPlan& rank, bool is_stderr);

  /// Points the link LOG_DIR/latest to this run.
  void mark_as_latest();
  /// Queues an atomic replacement of the file `name` in the run's folder.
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
