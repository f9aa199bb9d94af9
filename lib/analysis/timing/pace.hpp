// Combines the ranks' timings into the job's pace, and finds what holds the job back the most.
#pragma once

#include <optional>
#include <vector>

#include "analysis/timing/time_use.hpp"

namespace accel::analysis {

struct Bottleneck {
  /// With `model`, either `ranks` compute for longer than the others, or nothing delays the model.
  Activity activity = Activity::model;
  std::vector<int> ranks;
  int other_ranks = 0;  ///< How many ranks are not among `ranks`, and so wait for them.
  /// The share of their time that `ranks` spend on the activity. For ranks that compute for longer
  /// than the others, it is the share for which the others wait.
  double share = 0;
  std::optional<Hotspot> hotspot;
  bool is_recent = true;  ///< False if only the whole attempt shows it, as it does a rare save.
  // These describe the first of `ranks`; see RankTiming.
  int loader_workers = -1;
  double idle_cores = -1;
  bool has_gpu = false;

  /// Returns the name of the member of TimeShares that the activity counts towards.
  const char* category() const;
};

/// A number that is not known is -1.
struct Pace {
  double steps_per_second = -1;
  double seconds_left = -1;
  std::optional<double> loss;        ///< The mean over the ranks.
  std::optional<TimeShares> shares;  ///< The mean over the ranks.
  std::optional<Bottleneck> bottleneck;
};

/// Returns the pace of a job that is running.
Pace recent_pace(const std::vector<RankTiming>& ranks, const protocol::Steps& steps);
/// Returns the pace of a whole attempt.
Pace whole_pace(const std::vector<RankTiming>& ranks);

}  // namespace accel::analysis
