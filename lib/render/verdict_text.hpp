// Writes a verdict as the text that the user reads when an attempt ends.
#pragma once

#include <string>

#include "analysis/verdict.hpp"

namespace accel::render {

/// Returns an empty string if there is nothing to say, as for a job that succeeded.
std::string verdict_text(const analysis::Verdict& verdict);

/// Returns "rank 3 was still writing /run/last.pt when accel ended it".
std::string cut_save_text(const analysis::RankOutcome& rank);

}  // namespace accel::render
