// Writes the files that stand beside a run's logs: report.json and metrics.prom.
#pragma once

#include <string>

#include "job/recorder.hpp"
#include "supervise/output/logs.hpp"

namespace accel::supervise {

/// The files are generated from the job's history, a job::Record. Without a log folder, nothing is
/// written.
class RunFiles {
 public:
  RunFiles(job::Recorder& recorder, Logs& logs) : recorder_(recorder), logs_(logs) {}

  /// Writes attempt_N/report.json for the attempt that has just ended.
  void write_attempt_report(bool final);
  /// Writes the report.json of the whole run.
  void write_report(bool final);
  /// Writes the run's report.json and waits a bounded time for the write, using `fallback_folder`
  /// if no logs are kept. Returns the file's path, or nothing if it could not be written.
  std::optional<std::string> write_report_now(bool final, const std::string& fallback_folder);
  /// True if the run's report.json is out of date and may be written again. The file grows with
  /// each attempt, so after many quick restarts it is written less often than it changes.
  bool is_report_due();
  void write_metrics(const analysis::MachineStatus& status);

 private:
  std::string take_report(bool final);

  job::Recorder& recorder_;
  Logs& logs_;
  std::size_t attempts_written_ = 0;
  std::size_t bytes_written_ = 0;
};

}  // namespace accel::supervise
