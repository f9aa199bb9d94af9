#pragma once

#include <string>
#include <vector>

#include "diagnose/outcome.hpp"

namespace accel::diagnose {

enum class Ending { succeeded, failed, hung, stopped, not_started };

/// The verdict on one attempt.
struct Report {
  Ending ending = Ending::succeeded;
  int exit_code = 0;
  double seconds = 0;
  std::string text;  ///< Empty if there is nothing to say.
  std::string json;
  bool restartable = false;
};

/// Tells cause from consequence. Every machine that is given the same outcomes gets the same
/// report.
Report judge(const std::vector<Outcome>& machines);

/// Whether a rank that ended by itself looks like the victim of another's failure.
bool is_consequence(const RankOutcome& rank);

}  // namespace accel::diagnose
