// Turns an analysis::Verdict into the message that tells the user why the ranks ended.
#pragma once

#include <string>

#include "analysis/verdict.hpp"

namespace accel::render {

/// Returns the message for the user; an empty string if there is nothing to say, as after success.
std::string verdict_text(const analysis::Verdict& verdict);

/// Returns a line such as "rank 3 was still writing /run/last.pt when accel ended it".
std::string cut_save_text(const analysis::RankOutcome& rank);

}  // namespace accel::render
