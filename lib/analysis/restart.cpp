#include "analysis/restart.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace accel::analysis {

RestartDecision decide_restart(Result result, const AttemptContext& context, Signalled signalled,
                               const FailureStreak& streak) {
  // A stop signal ends the job, unless it reached only machines that the job can do without.
  const bool machines_left = signalled == Signalled::some && context.may_leave;
  const bool needs_restart = signalled == Signalled::none
                                 ? result == Result::failed || result == Result::hung
                                 : machines_left && result != Result::not_started;
  const bool may_restart = needs_restart && context.restarts < context.max_restarts;
  const bool restarts = may_restart && !streak.is_hopeless();
  return {.goes_on = restarts || result == Result::regrouped,
          .restarts = context.restarts + restarts,
          .out_of_restarts = needs_restart && !may_restart,
          .gives_up = may_restart && !restarts,
          .streak = streak};
}

double RestartBackoff::next_delay(double attempt_seconds, std::int64_t furthest_step) {
  constexpr double kQuickFailure = 10, kShortestDelay = 0.1, kLongestDelay = 5;
  const bool advanced = furthest_step > std::exchange(furthest_step_, furthest_step);
  quick_failures_ = attempt_seconds < kQuickFailure && !advanced ? quick_failures_ + 1 : 0;
  if (quick_failures_ < 2) return 0;
  return std::min(std::ldexp(kShortestDelay, quick_failures_ - 2), kLongestDelay);
}

}  // namespace accel::analysis
