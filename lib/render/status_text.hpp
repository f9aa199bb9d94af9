// Renders a job's status as text, for `accel status`, `top`, `stacks` and `ps`.
#pragma once

#include <string>
#include <vector>

#include "analysis/status.hpp"
#include "base/text.hpp"

namespace accel::render {

/// Returns the call that a rank waits in, the line that it runs, or how it ended.
std::string detail_text(const analysis::RankStatus& rank);
/// Returns the stack of a rank's main thread, then those of its other threads and child processes.
std::string all_stacks_text(const analysis::RankStatus& rank);

/// The ranks that share one row of the table that `accel status` prints.
using Row = std::vector<const analysis::JobStatus::Rank*>;

/// True if the other ranks keep waiting for this one.
bool holds_others_up(const analysis::JobStatus& job, int rank);

/// Puts ranks with the same host and state into one row. A rank that the others keep waiting for
/// gets a row of its own.
std::vector<Row> fold_ranks(const analysis::JobStatus& job);

/// Returns a line such as "train.py   running 2 h 14 min   attempt 2 of 4   productive 97%". For
/// a training, lines on its steps and on where its time goes follow.
text::Strings status_heading(const analysis::JobStatus& job, std::size_t width);
/// Returns the table of ranks for `accel status`: a line of column titles and then a line for each
/// row, all within `width` columns.
text::Strings status_table(const std::vector<Row>& rows, std::size_t width,
                           bool with_output = true);
/// Returns the paragraphs that `accel status` prints below its table of ranks: which machines are
/// missing, which ranks are slow, and why the job is stuck or has ended.
text::Strings status_notes(const analysis::JobStatus& job);
/// Returns the whole output of `accel status`: the heading, the table of ranks and the notes.
std::string status_text(const analysis::JobStatus& job, std::size_t width);

/// Returns the output of `accel stacks`: each distinct stack once, the rarest first. It covers only
/// the rank `only_rank`, or all ranks if that is -1.
std::string stacks_text(const analysis::JobStatus& job, int only_rank);

/// Returns the table that `accel ps` prints, with a line for each job.
std::string jobs_text(const std::vector<analysis::JobStatus>& jobs);

}  // namespace accel::render
