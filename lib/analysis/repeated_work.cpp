#include "analysis/repeated_work.hpp"

#include <algorithm>
#include <limits>
#include <ranges>

namespace accel::analysis {

double redone_seconds(std::span<const AttemptWork> attempts) {
  double seconds = 0;
  double earliest_later_start = std::numeric_limits<double>::infinity();
  for (const auto& [steps, productive] : attempts | std::views::reverse) {
    if (steps.done <= 0 || steps.position < 0) continue;
    const auto done = static_cast<double>(steps.done), end = static_cast<double>(steps.position);
    seconds += productive * std::clamp((end - earliest_later_start) / done, 0.0, 1.0);
    earliest_later_start = std::min(earliest_later_start, end - done);
  }
  return seconds;
}

FailureStreak FailureStreak::after(const AttemptWork& attempt, const std::string& how) const {
  // A job that takes no optimizer steps, such as batch inference, may still be getting somewhere.
  constexpr double kSignOfOtherWork = 10;
  const protocol::Steps& steps = attempt.steps;
  const bool advanced = steps.done > 0 ? steps.position < 0 || steps.position > furthest
                                       : furthest == 0 && attempt.productive > kSignOfOtherWork;
  const bool is_repeat = !how.empty() && how == failure && !advanced;
  return {.furthest = std::max(furthest, steps.position),
          .failure = how,
          .repeats = is_repeat ? std::min(repeats, 1 << 20) + 1 : 0};
}

}  // namespace accel::analysis
