#pragma once

#include <string>

#include "diagnose/outcome.hpp"

namespace accel::diagnose {

/// The likely cause of a rank's failure and what to try; empty if it is not one that accel knows.
std::string hint_for(const RankRef& culprit);

}  // namespace accel::diagnose
