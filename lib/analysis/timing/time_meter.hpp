// Turns the readings of one rank's stopwatch, and samples of what the rank is doing, into shares of
// its time. It keeps little, however long the rank runs.
#pragma once

#include <deque>
#include <map>

#include "analysis/timing/time_use.hpp"

namespace accel::analysis {

class TimeMeter {
 public:
  /// `steps` is how many steps the rank had taken at the time of the reading.
  void add(const protocol::Timing& timing, std::int64_t steps);
  /// For a rank without a stopwatch, whose steps the launcher counts by its own clock.
  void add_steps(double time, std::int64_t steps);
  void add(const protocol::ActivitySample& sample);
  /// Adds where a loader's worker was while the rank waited `seconds` for it.
  void add_from_worker(const protocol::Place& place, double seconds);
  /// Leaves out the time from the last reading to the next, as while the job is suspended.
  void skip() { is_skipping_ = true; }

  /// Returns nothing before the rank's first step.
  std::optional<RankTiming> timing() const;

 private:
  /// Sums over a stretch of time. Each is in seconds, except for `steps`.
  struct Stretch {
    double seconds = 0;
    double steps = 0;
    double stepping = 0;  ///< From the end of the last step before the stretch to its own last.
    double data = 0;
    double communication = 0;
    double saving = 0;
    std::map<Hotspot, double> samples;
    std::map<int, double> data_by_workers;  ///< The waits for loaders, by their number of workers.

    void add(const Stretch& other);
    void add(Hotspot hotspot, double weight);
  };
  struct Reading {
    protocol::Timing timing;
    std::int64_t steps = 0;
  };

  void take(const Reading& reading);
  TimeUse use_of(const Stretch& stretch) const;
  double rate_of(double steps, double stepping) const;

  std::optional<Reading> last_;
  bool has_stopwatch_ = false;
  bool is_skipping_ = false;
  double skipped_ = 0;          ///< The seconds since the last step that have been left out.
  std::deque<Stretch> recent_;  ///< Each has whole steps, and lasts a second or more.
  Stretch open_;                ///< The time since the last of `recent_`.
  Stretch sampled_;  ///< The samples since the last reading, which are not yet in `open_`.
  Stretch closed_;   ///< All the time before `open_`.
  double fading_steps_ = 0, fading_seconds_ = 0;
};

}  // namespace accel::analysis
