// How a job, or one attempt at running its ranks, ended. Launchers send this Report to one another,
// save it in the job's record and show it to the user.
#pragma once

#include <string>

#include "analysis/checks/finding.hpp"
#include "analysis/restart.hpp"
#include "base/os/error.hpp"
#include "protocol/shared/autosave.hpp"

namespace accel::protocol {

struct Report {
  static constexpr auto kType = "report";

  analysis::Result result = analysis::Result::succeeded;
  int exit_code = 0;
  std::string text;             ///< What the user is told. It is empty if there is nothing to say.
  std::string note;             ///< A line to show besides `text`, such as "restart 1 of 3".
  analysis::Findings findings;  ///< What the checks have found in the whole job so far.

  /// The number of the attempt (one run of all ranks) that this report is about. It is -1 if the
  /// job ended otherwise, as by a rendezvous timeout. The fields below then keep their defaults.
  int attempt = -1;
  double seconds = 0;
  double productive = 0;  ///< The seconds in which the ranks made progress.
  double importing = 0;   ///< The seconds in which a rank was importing modules.
  int stop_signal = 0;    ///< The stop signal that a launcher got during the attempt, or 0.
  int culprit = -1;       ///< The launcher whose rank caused the failure, by its index; or -1.
  Steps steps;
  std::optional<Checkpoint> checkpoint;  ///< The newest checkpoint that the attempt wrote.
  /// Two or three lines on the job's steps and time so far. It is empty for a short job.
  std::string summary;
  analysis::RestartDecision restart;
  Json details;  ///< The attempt's part of report.json, with the cause and the ranks.

  bool is_verdict() const { return attempt >= 0; }
  bool uses_restart() const { return restart.goes_on && result != analysis::Result::regrouped; }
  bool is_valid() const { return details.is_null() || details.is_object(); }

  ACCEL_FIELDS(Report, result, exit_code, text, note, attempt, seconds, productive, importing,
               stop_signal, culprit, steps, checkpoint, restart, details, findings, summary)
};

/// Returns a report with only an exit code and a text, for a job that ends for a reason other than
/// how its ranks ran, such as a rendezvous timeout.
Report report_of(int exit_code, std::string text = "");
inline Report report_of(const Error& error) { return report_of(error.exit_code(), error.what()); }

/// Returns `report` with only as many ranks in its details as fit in about `budget` bytes. The rank
/// that caused a failure is listed first, and so always stays.
Report with_fewer_ranks(Report report, std::size_t budget);

/// Says why a job that still runs makes no progress.
struct HangWarning {
  static constexpr auto kType = "hang_warning";

  std::string text;
  /// Equal for warnings whose ranks are stuck at the same source lines, so that the launcher can
  /// avoid showing the same warning twice.
  std::string summary_key;

  ACCEL_FIELDS(HangWarning, text, summary_key)
};

}  // namespace accel::protocol
