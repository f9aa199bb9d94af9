// Renders a job's record as report.json, whose fields are stable.
#pragma once

#include <string>

#include "job/record.hpp"

namespace accel::render {

/// Returns the latest report with the history of all attempts. `final` says that no attempt
/// follows.
std::string report_json(const job::Record& record, bool final);

/// The same, with only the last attempt and the changes of membership that led to it as history.
std::string attempt_report_json(const job::Record& record, bool final);

}  // namespace accel::render
