// Renders a job's status as JSON and as metrics. Other programs rely on these fields and names.
#pragma once

#include <string>
#include <vector>

#include "analysis/status.hpp"

namespace accel::render {

nlohmann::json status_json(const analysis::JobStatus& job);
nlohmann::json jobs_json(const std::vector<analysis::JobStatus>& jobs);
/// Returns the ranks' stacks as JSON: only that of rank `only_rank`, or all if that is -1.
nlohmann::json stacks_json(const analysis::JobStatus& job, int only_rank);

/// Returns the metrics of the first machine in `replies`, in Prometheus's text format.
std::string metrics_text(const analysis::StatusReplies& replies);

}  // namespace accel::render
