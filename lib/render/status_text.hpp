// A job's status, for people.
#pragma once

#include <string>
#include <vector>

#include "analysis/status.hpp"
#include "base/text.hpp"

namespace accel::render {

using namespace analysis;

/// Ranks that are alike: of one host and in one state.
using Row = std::vector<const JobStatus::Rank*>;

/// A straggler has a row of its own.
std::vector<Row> fold_ranks(const JobStatus& job);

/// "train.py   running 2 h 14 min   attempt 2 of 4   productive 97%"
std::string status_heading(const JobStatus& job, std::size_t width);
/// A line of titles, then one for each row, within `width` columns.
text::Strings status_table(const std::vector<Row>& rows, std::size_t width,
                           bool with_output = true);
/// Who is missing, silent or slow, and the verdict.
text::Strings status_notes(const JobStatus& job);
std::string status_text(const JobStatus& job, std::size_t width);

/// Equal stacks are folded, and the rarest comes first.
std::string stacks_text(const JobStatus& job, int only_rank);

/// A line for each job.
std::string jobs_text(const std::vector<JobStatus>& jobs);

}  // namespace accel::render
