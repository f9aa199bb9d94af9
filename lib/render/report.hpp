// Turns a verdict into the report that launchers share, record and show.
#pragma once

#include "analysis/status.hpp"
#include "analysis/verdict.hpp"
#include "protocol/report.hpp"

namespace accel::render {

/// Returns the verdict's text, and its part of report.json. Both are safe to print.
protocol::Report to_report(const analysis::Verdict& verdict);

protocol::HangWarning to_warning(const analysis::Stall& stall);

/// Marks `job` as stuck and says why, if the `replies` to a request for snapshots confirm a stall.
void add_verdict(analysis::JobStatus& job, const analysis::StatusReplies& replies);

}  // namespace accel::render
