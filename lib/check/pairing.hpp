// Pure functions for the network check of `accel test`: they choose the pairs of machines whose
// bandwidth is measured, and find bad machines and links from the results.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"

namespace accel::check {

/// Returns how many rounds of bandwidth measurements to run. In a round, each machine is paired
/// with at most one other. Three rounds are enough to tell a bad machine from a bad link, and cover
/// every pair of up to four machines.
int count_rounds(int machines);
/// Returns the machine's partner in `round`. With an odd number of machines, one machine in each
/// round has no partner.
std::optional<int> partner_of(int machine, int round, int machines);

/// The bandwidth between the machines with the ranks `first` and `second`.
struct Measurement {
  int first = 0;
  int second = 0;
  double rate = 0;  ///< Bytes per second; 0 if the machines could not communicate.
  std::string error;
};

struct PairVerdict {
  int culprit = -1;  ///< The rank of the machine to blame; -1 if no fault was found.
  std::string text;
};

/// Names the machines and links that are slow or unreachable, or else summarises the rates. `hosts`
/// has the host name of each machine.
PairVerdict judge_pairs(const std::vector<Measurement>& pairs, const text::Strings& hosts);

}  // namespace accel::check
