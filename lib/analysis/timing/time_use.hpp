// Where a rank's time has gone, as its launcher tells other launchers and `accel status`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/stacks.hpp"

namespace accel::analysis {

using protocol::Activity;

/// The four shares add up to 1. `compute` is all the time that is in none of the other three.
struct TimeShares {
  double data = 0;
  double compute = 0;
  double communication = 0;
  double saving = 0;

  ACCEL_FIELDS(TimeShares, data, compute, communication, saving)
};

/// Returns the mean of several ranks' shares, or nothing if there are none.
std::optional<TimeShares> mean_of(const std::vector<TimeShares>& ranks);

/// A line at which samples have found a rank, and what the rank was doing there.
struct Hotspot {
  Activity activity = Activity::model;
  Site site;
  std::string library;     ///< The package that the line calls, unless that is a framework.
  bool in_worker = false;  ///< True for a line of a loader's worker, for which the rank waited.

  auto operator<=>(const Hotspot&) const = default;

  ACCEL_FIELDS(Hotspot, activity, site, library, in_worker)
};

/// How a rank has spent one stretch of time.
struct TimeUse {
  double seconds = 0;
  double steps = 0;
  double steps_per_second = -1;      ///< -1 until the rank has taken two steps.
  std::optional<TimeShares> shares;  ///< Empty for a rank that has no stopwatch, as in C++.
  // Samples estimate the shares of these three activities, which are also part of `shares`.
  double script = 0;
  double evaluation = 0;
  double loader_start = 0;
  /// The lines with the largest shares of the time, a few for each activity.
  std::vector<std::pair<Hotspot, double>> hotspots;

  ACCEL_FIELDS(TimeUse, seconds, steps, steps_per_second, shares, script, evaluation, loader_start,
               hotspots)
};

struct RankTiming {
  int rank = 0;
  TimeUse recent;  ///< The last half minute, or the last few steps if those took longer.
  TimeUse whole;   ///< The time since the rank's first step in this attempt.
  /// The steps per second of about the last ten minutes, and so with saves and evaluations; or -1.
  double lasting_rate = -1;
  std::optional<double> loss;
  int loader_workers = -1;  ///< The workers of the DataLoader that delays the rank most; else -1.
  double idle_cores = -1;   ///< The rank's part of the cores that are idle on its machine.
  bool has_gpu = false;

  ACCEL_FIELDS(RankTiming, rank, recent, whole, lasting_rate, loss, loader_workers, idle_cores,
               has_gpu)
};

}  // namespace accel::analysis
