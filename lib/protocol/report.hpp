// The result of an attempt or a job, in the form in which launchers share, record and show it.
#pragma once

#include <string>

#include "analysis/restart.hpp"
#include "base/os/error.hpp"

namespace accel::protocol {

struct Report {
  static constexpr auto kType = "report";

  analysis::Result result = analysis::Result::succeeded;
  int exit_code = 0;
  std::string text;  ///< What the user is told. It is empty if there is nothing to say.
  std::string note;  ///< One more line, such as "restart 1 of 3".

  /// The number of the attempt that was judged. It is -1 if the job ends without a verdict on an
  /// attempt, as when the rendezvous times out. The fields below then keep their defaults.
  int attempt = -1;
  double seconds = 0;
  double productive = 0;  ///< The seconds in which the ranks made progress.
  double importing = 0;   ///< The seconds in which a rank was importing modules.
  int stop_signal = 0;    ///< The stop signal that a launcher got during the attempt, or 0.
  int culprit = -1;       ///< The launcher whose rank caused the failure, by its index; or -1.
  analysis::RestartDecision restart;
  Json details;  ///< The attempt's part of report.json, with the cause and the ranks.

  bool is_verdict() const { return attempt >= 0; }
  bool uses_restart() const { return restart.goes_on && result != analysis::Result::regrouped; }
  bool is_valid() const { return details.is_null() || details.is_object(); }

  ACCEL_FIELDS(Report, result, exit_code, text, note, attempt, seconds, productive, importing,
               stop_signal, culprit, restart, details)
};

/// Returns the report of a job that ends without a verdict on an attempt.
Report report_of(int exit_code, std::string text = "");
inline Report report_of(const Error& error) { return report_of(error.exit_code(), error.what()); }

/// Returns `report` with only as many ranks in its details as fit in about `budget` bytes. The rank
/// that caused a failure is listed first, and so always stays.
Report with_fewer_ranks(Report report, std::size_t budget);

/// Says why a job that still runs makes no progress.
struct HangWarning {
  static constexpr auto kType = "hang_warning";

  std::string text;
  std::string summary_key;  ///< Equal for warnings whose ranks are stuck at the same lines.

  ACCEL_FIELDS(HangWarning, text, summary_key)
};

}  // namespace accel::protocol
