// The history of a job's pace since the job began, which `accel top` draws.
#pragma once

#include <optional>
#include <vector>

#include "analysis/timing/pace.hpp"

namespace accel::analysis {

/// Divides the job's time into intervals of one length, and keeps a mean for each. When there are
/// too many, neighbours are merged, so that a month takes no more room than some minutes.
class History {
 public:
  struct Point {
    double steps_per_second = 0;  ///< This is 0 while no rank trains, as during a restart.
    std::optional<double> loss;
    std::optional<TimeShares> shares;

    ACCEL_FIELDS(Point, steps_per_second, loss, shares)
  };

  /// `time` is in seconds since the job began, and never falls.
  void add(double time, const Pace& pace);
  /// Returns a point for each interval from the job's start to the last call of `add`.
  std::vector<Point> points() const;

 private:
  struct Interval {
    double count = 0;
    Point mean;

    void add(const Interval& other);
  };

  double length_ = 2;
  std::vector<Interval> intervals_;
};

}  // namespace accel::analysis
