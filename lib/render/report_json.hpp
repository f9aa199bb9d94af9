// Renders a job's record as report.json, whose fields are stable.
#pragma once

#include <string>

#include "job/record.hpp"

namespace accel::render {

/// Returns the content of report.json: the job's latest result, and the history of all its
/// attempts. `final` says that the ranks will not be started again.
std::string report_json(const job::Record& record, bool final);

/// Like `report_json`, but the history holds only the last attempt, and the arrivals and departures
/// of machines since the attempt before it.
std::string attempt_report_json(const job::Record& record, bool final);

}  // namespace accel::render
