#include "analysis/timing/history.hpp"

#include <algorithm>
#include <cmath>

namespace accel::analysis {
namespace {

constexpr std::size_t kMostIntervals = 128;

double mix(double one, double other, double part) { return std::lerp(one, other, part); }

TimeShares mix(const TimeShares& one, const TimeShares& other, double part) {
  return {mix(one.data, other.data, part), mix(one.compute, other.compute, part),
          mix(one.communication, other.communication, part), mix(one.saving, other.saving, part)};
}

template <typename Value>
std::optional<Value> mix(const std::optional<Value>& one, const std::optional<Value>& other,
                         double part) {
  return one && other ? mix(*one, *other, part) : one ? one : other;
}

}  // namespace

void History::Interval::add(const Interval& other) {
  count += other.count;
  const double part = other.count / std::max(count, 1.0);
  mean = {mix(mean.steps_per_second, other.mean.steps_per_second, part),
          mix(mean.loss, other.mean.loss, part), mix(mean.shares, other.mean.shares, part)};
}

void History::add(double time, const Pace& pace) {
  for (; time >= length_ * kMostIntervals; length_ *= 2) {
    std::vector<Interval> merged((intervals_.size() + 1) / 2);
    for (std::size_t at = 0; at < intervals_.size(); ++at) merged[at / 2].add(intervals_[at]);
    intervals_ = std::move(merged);
  }
  intervals_.resize(std::max(intervals_.size(), static_cast<std::size_t>(time / length_) + 1));
  intervals_.back().add({1, {std::max(pace.steps_per_second, 0.0), pace.loss, pace.shares}});
}

std::vector<History::Point> History::points() const {
  std::vector<Point> all(intervals_.size());
  std::ranges::transform(intervals_, all.begin(), &Interval::mean);
  return all;
}

}  // namespace accel::analysis
