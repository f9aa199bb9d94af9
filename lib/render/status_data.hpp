// A job's status, for programs. These fields and names are stable.
#pragma once

#include <string>
#include <vector>

#include "analysis/status.hpp"

namespace accel::render {

using namespace analysis;

nlohmann::json status_json(const JobStatus& job);
nlohmann::json jobs_json(const std::vector<JobStatus>& jobs);
nlohmann::json stacks_json(const JobStatus& job, int only_rank);

/// One machine's part, in Prometheus's text format.
std::string metrics_text(const Answer& answer);

}  // namespace accel::render
