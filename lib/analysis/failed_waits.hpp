#pragma once

#include <vector>

#include "analysis/outcome.hpp"

namespace accel::analysis {

/// Gives each rank that failed while it waited for others a Wait, from its error if nothing else
/// recorded one, so that it can be compared like a rank that still waits.
void infer_waits(std::vector<Outcome>& machines);

}  // namespace accel::analysis
