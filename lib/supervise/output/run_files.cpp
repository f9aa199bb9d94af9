#include "supervise/output/run_files.hpp"

#include <fmt/format.h>

#include "render/report_json.hpp"
#include "render/status_data.hpp"

namespace accel::supervise {

void RunFiles::write_attempt_report(bool final) {
  if (logs_.folder().empty()) return;
  const job::Record& record = recorder_.record();
  logs_.keep(fmt::format("attempt_{}/report.json", record.attempt),
             render::attempt_report_json(record, final));
}

/// Returns the text of the run's report.json, and updates the counters by which `is_report_due`
/// limits how often that file is rewritten.
std::string RunFiles::take_report(bool final) {
  std::string report = render::report_json(recorder_.record(), final);
  attempts_written_ = recorder_.record().attempts.size();
  bytes_written_ += report.size();
  return report;
}

void RunFiles::write_report(bool final) {
  if (!logs_.folder().empty()) logs_.keep("report.json", take_report(final));
}

std::optional<std::string> RunFiles::write_report_now(bool final,
                                                      const std::string& fallback_folder) {
  const std::string& log_dir = recorder_.record().started.log_dir;
  const std::string& folder = log_dir.empty() ? fallback_folder : log_dir;
  if (folder.empty()) return std::nullopt;
  const std::string path = folder + "/report.json", report = take_report(final);
  if (log_dir.empty()) {
    replace_file(path, report);
  } else {
    logs_.keep("report.json", report);
    if (!logs_.flush()) return std::nullopt;
  }
  return read_file(path, report.size() + 1) == report ? std::optional(path) : std::nullopt;
}

bool RunFiles::is_report_due() {
  constexpr double kBytesPerAttempt = 16 << 10, kBytesPerSecond = 16 << 10;
  const job::Record& record = recorder_.record();
  const std::size_t attempts = record.attempts.size();
  const double allowed =
      kBytesPerAttempt * static_cast<double>(attempts) + kBytesPerSecond * record.seconds();
  return attempts_written_ < attempts && static_cast<double>(bytes_written_) <= allowed;
}

void RunFiles::write_metrics(const analysis::MachineStatus& status) {
  const job::Record& record = recorder_.record();
  logs_.keep("metrics.prom", render::metrics_text({record.info(), record.seconds(), {status}}));
}

}  // namespace accel::supervise
