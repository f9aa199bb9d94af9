// Finds stragglers: the ranks that the others keep waiting for. Each rank is sampled on its own
// machine, and only shares of time are compared, so the machines' clocks need not agree.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "analysis/stacks.hpp"

namespace accel::analysis {

/// How a rank has lately spent its time.
struct WaitStatistics {
  /// How many slices (runs of about 20 samples; see WaitMeter) the figures come from; 0 if none
  /// yet.
  int slices = 0;
  /// The quartiles, over the slices, of the share of time that the rank waited in collectives.
  double low = 0, median = 0, high = 0;
  double rate = 0;  ///< Collectives per second.
  /// The source lines at which the rank spends the most time outside collectives, each with its
  /// share of the rank's total time.
  std::map<Site, double> sites;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(WaitStatistics, slices, low, median, high, rate, sites)
};

/// Measures how much a rank waits in collectives, by grouping samples of what it is doing into
/// slices of about 20. A slice ends only once the rank has entered another collective, so one long
/// wait, as for an evaluation, is only one slice among many.
class WaitMeter {
 public:
  void add(double time, std::uint64_t collectives, bool waiting, const Site& site);
  WaitStatistics statistics() const;

 private:
  struct Slice {
    int samples = 0;
    int waiting = 0;  ///< How many of the samples found the rank in a collective.
    double rate = 0;
    std::map<Site, int> sites;
  };

  std::deque<Slice> slices_;
  Slice open_;  ///< The slice that takes new samples.
  double opened_at_ = 0;
  std::uint64_t collectives_ = 0;  ///< The rank's count of collectives when `open_` began.
};

struct Straggler {
  int rank = 0;
  double share = 0;  ///< The share of their time that the other ranks spend waiting for this one.
  double delay = 0;  ///< The same wait, in seconds per collective.
  Site site;  ///< Where this rank spends more time than the others; empty if that is not known.
};

/// Returns the ranks that the others keep waiting for, by rank number. They are at most half of
/// all.
std::vector<Straggler> find_stragglers(const std::map<int, const WaitStatistics*>& by_rank);

}  // namespace accel::analysis
