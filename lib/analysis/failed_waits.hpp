// Works out what the ranks that have already failed were waiting in.
#pragma once

#include <vector>

#include "analysis/outcome.hpp"

namespace accel::analysis {

/// Gives a Wait to each rank that failed while it waited for others, so that the hang analysis can
/// compare it with ranks that still wait. If nothing recorded the Wait, it comes from the error.
void infer_waits(std::vector<Outcome>& machines);

}  // namespace accel::analysis
