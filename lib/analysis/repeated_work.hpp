// Compares a job's attempts by their training steps, to find work that was done twice and restarts
// that get nowhere.
#pragma once

#include <span>
#include <string>

#include "protocol/shared/observer.hpp"

namespace accel::analysis {

struct AttemptWork {
  protocol::Steps steps;
  double productive = 0;  ///< The seconds in which the ranks made progress.
};

/// Returns how many of the attempts' productive seconds went into steps that a later attempt had to
/// do again. The steps of one attempt are taken to be equally long.
double redone_seconds(std::span<const AttemptWork> attempts);

/// How far a job has come, and how it has been failing there.
struct FailureStreak {
  std::int64_t furthest = 0;  ///< The furthest position that any attempt has reached.
  std::string failure;        ///< Identifies the way in which the last attempt failed.
  int repeats = 0;  ///< How many restarts in a row have failed in that way without a new step.

  /// Returns the streak after one more attempt. `how` identifies that attempt's failure, and is
  /// empty if the failure may well not recur, as with a lost machine.
  FailureStreak after(const AttemptWork& attempt, const std::string& how) const;
  /// True if further restarts would most likely fail in the same way.
  bool is_hopeless() const { return repeats >= 3; }

  ACCEL_FIELDS(FailureStreak, furthest, failure, repeats)
};

}  // namespace accel::analysis
