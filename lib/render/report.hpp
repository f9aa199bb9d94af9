// Turns the analysis of why the ranks ended or stalled into the messages of protocol/report.hpp,
// which launchers send to one another, record and show to the user.
#pragma once

#include "analysis/status.hpp"
#include "analysis/verdict.hpp"
#include "protocol/report.hpp"

namespace accel::render {

/// Returns a Report that holds `verdict` both as a message for the user and as fields for
/// report.json. Both are safe to print.
protocol::Report to_report(const analysis::Verdict& verdict);

/// Adds the attempt's pace to the report's details. A job that has run for more than a minute, as
/// `job_seconds` says, also gets a summary.
void add_summary(protocol::Report& report, const analysis::Verdict& verdict, double job_seconds);

protocol::HangWarning to_warning(const analysis::Stall& stall);

/// Sets `job.state` to "stuck" and `job.verdict` to the reason, if the machines' `replies` confirm
/// that the job makes no progress. The replies must be to a request for the ranks' snapshots.
void add_verdict(analysis::JobStatus& job, const analysis::StatusReplies& replies);

}  // namespace accel::render
