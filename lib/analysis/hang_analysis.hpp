// Comparing the ranks' positions, to find who holds the others up.
#pragma once

#include <string>

#include "analysis/outcome.hpp"

namespace accel::analysis {

struct HangAnalysis {
  RankRefs culprits;  ///< Empty if the evidence singles out no rank.
  /// What the first of them did, "never entered barrier", or with no culprit what is the matter.
  /// Empty if nothing is known.
  std::string finding;
  std::string hint;
};

/// `ranks` are all of the job's, in order.
HangAnalysis analyze_hang(const RankRefs& ranks);

/// "all_reduce Float[4] (number 6 of the default group)"
std::string describe(const Wait& wait);

}  // namespace accel::analysis
