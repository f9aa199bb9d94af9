#pragma once

#include <string>

#include "diagnose/outcome.hpp"

namespace accel::diagnose {

/// Who holds up a job that makes no progress.
struct Laggards {
  RankRefs ranks;      ///< Empty if all ranks look alike.
  std::string reason;  ///< "is stopped by a signal"
};

Laggards find_laggards(const RankRefs& ranks);

/// "at step 41, in all_reduce (collective 83)"; empty for a rank with no heartbeat.
std::string whereabouts(const RankOutcome& rank);

}  // namespace accel::diagnose
