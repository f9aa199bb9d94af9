// Finding the ranks that others keep waiting for. Each rank is sampled on its own machine, and
// only shares of time are compared, never clocks.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "protocol/shared/envelope.hpp"

namespace accel::analysis {

/// How a rank has lately spent its time.
struct WaitStatistics {
  int slices = 0;  ///< The stretches of samples that the rest is made from.
  /// The quartiles, over those, of the share of time spent waiting in collectives.
  double low = 0, median = 0, high = 0;
  double rate = 0;                      ///< Collectives a second.
  std::map<std::string, double> sites;  ///< Where most of the other time goes, as shares of all.

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(WaitStatistics, slices, low, median, high, rate, sites)
};

/// Sorts samples into slices. A slice ends only with a collective, so one long wait, as for an
/// evaluation, is one slice among many.
class WaitMeter {
 public:
  void add(double time, std::uint64_t collectives, bool waiting, const std::string& site);
  WaitStatistics pace() const;

 private:
  struct Slice {
    int samples = 0;
    int waiting = 0;
    double rate = 0;
    std::map<std::string, int> sites;
  };

  std::deque<Slice> slices_;
  Slice open_;
  double opened_at_ = 0;
  std::uint64_t collectives_ = 0;  ///< When it was opened.
};

struct Straggler {
  int rank = 0;
  double share = 0;  ///< Of their time that all others wait longer than it does.
  double delay = 0;  ///< The same in seconds for each collective.
  std::string site;  ///< Where it spends more time than they do; empty if that is not known.
};

/// `paces` are by rank. Stragglers are at most half of the ranks.
std::vector<Straggler> find_stragglers(const std::map<int, const WaitStatistics*>& paces);

}  // namespace accel::analysis
