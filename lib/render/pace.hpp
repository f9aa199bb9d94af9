// Renders a job's pace and its bottleneck, for `accel status` and for the summary at a job's end.
#pragma once

#include <string>

#include "analysis/outcome.hpp"
#include "analysis/timing/pace.hpp"
#include "base/text.hpp"

namespace accel::render {

std::string percent(double share);
/// Formats a rate or a loss with about three significant digits, such as "2.14" or "1520".
std::string figure(double number);
/// Returns "2.14 steps/s", or "12.5 s/step" for steps that take longer than a second.
std::string rate_text(double steps_per_second);

/// Returns a line such as "time: data 61%   compute 33%   communication 4%   saving 2%".
std::string shares_text(const analysis::TimeShares& shares);
/// Says what holds the job back and at which line, and then, after `separator`, what to try.
std::string bottleneck_text(const analysis::Bottleneck& bottleneck,
                            std::string_view separator = " ");

/// Names the bottleneck in a word or two, with its share, as in "data 61%".
std::string bottleneck_label(const analysis::Bottleneck& bottleneck);

/// Returns the fields "steps_per_second", "loss", "time_share" and "bottleneck".
nlohmann::json pace_json(const analysis::Pace& pace);

/// Returns the two or three lines with which a long job ends. The job has run for `seconds`, and
/// `machines` are those of its last attempt.
std::string summary_text(double seconds, int attempts, const protocol::Steps& steps,
                         const std::vector<analysis::Outcome>& machines,
                         const analysis::Pace& pace);

}  // namespace accel::render
