#pragma once

#include <string>
#include <vector>

#include "analysis/outcome.hpp"
#include "analysis/status.hpp"
#include "protocol/report.hpp"

namespace accel::render {

using namespace analysis;

using protocol::HangWarning;
using protocol::Report;

/// Tells cause from consequence. Every machine that is given the same outcomes gets the same
/// report.
Report judge(std::vector<Outcome> machines, const AttemptContext& context = {});

HangWarning explain_stall(const std::vector<Outcome>& machines);

/// Gives `job` its verdict, from an answer about positions.
void add_verdict(JobStatus& job, const Answer& positions);

}  // namespace accel::render
