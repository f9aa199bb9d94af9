// Which machines are measured together, and what their figures say. Both are pure.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"

namespace accel::check {

/// Three partners tell a bad machine from a bad link, and make all the pairs of up to four.
int count_rounds(int machines);
/// None for the machine that sits out a round of an odd number.
std::optional<int> partner_of(int machine, int round, int machines);

struct Measurement {
  int first = 0;
  int second = 0;
  double rate = 0;  ///< Bytes a second; 0 if the two could not talk.
  std::string error;
};

struct PairVerdict {
  int culprit = -1;  ///< A machine to blame; -1 if all is well.
  std::string text;
};

PairVerdict judge_pairs(const std::vector<Measurement>& pairs, const text::Strings& hosts);

}  // namespace accel::check
