#include "analysis/timing/time_use.hpp"

namespace accel::analysis {

std::optional<TimeShares> mean_of(const std::vector<TimeShares>& ranks) {
  if (ranks.empty()) return std::nullopt;
  TimeShares mean;
  for (const TimeShares& rank : ranks) {
    for (const auto part :
         {&TimeShares::data, &TimeShares::compute, &TimeShares::communication, &TimeShares::saving})
      mean.*part += rank.*part / static_cast<double>(ranks.size());
  }
  return mean;
}

}  // namespace accel::analysis
