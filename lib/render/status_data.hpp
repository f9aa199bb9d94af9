// Renders a job's status as JSON and as metrics. Other programs rely on these fields and names.
#pragma once

#include <string>
#include <vector>

#include "analysis/status.hpp"

namespace accel::render {

nlohmann::json status_json(const analysis::JobStatus& job);
nlohmann::json jobs_json(const std::vector<analysis::JobStatus>& jobs);
/// `only_rank` is -1 for all ranks.
nlohmann::json stacks_json(const analysis::JobStatus& job, int only_rank);

/// Returns the metrics of the first machine in `replies`, in Prometheus's text format.
std::string metrics_text(const analysis::StatusReplies& replies);

}  // namespace accel::render
