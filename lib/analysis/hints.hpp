#pragma once

#include <string>

#include "analysis/outcome.hpp"

namespace accel::analysis {

/// The likely cause of a rank's failure and what to try; empty if it is not one that accel knows.
std::string hint_for(const RankRef& culprit);

/// The same from the words of an error alone.
std::string hint_for_words(std::string_view words);

}  // namespace accel::analysis
