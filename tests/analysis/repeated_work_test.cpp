#include "analysis/repeated_work.hpp"

#include <vector>

#include "analysis/restart.hpp"
#include "support/catch.hpp"

namespace accel::analysis {
namespace {

/// An attempt that takes one second for each step from `first` to `last`.
AttemptWork steps(std::int64_t first, std::int64_t last) {
  return {{.step = last, .position = last, .done = last - first},
          static_cast<double>(last - first)};
}

double redone(const std::vector<AttemptWork>& attempts) { return redone_seconds(attempts); }

TEST_CASE("a step is redone if any later attempt starts before it") {
  CHECK(redone({steps(0, 40), steps(40, 60)}) == 0);
  CHECK(redone({steps(0, 40), steps(30, 60)}) == 10);
  CHECK(redone({steps(0, 40), steps(40, 60), steps(0, 5)}) == 60);
  CHECK(redone({steps(0, 40), {}, steps(20, 30)}) == 20);
}

TEST_CASE("an attempt that resumed at an unknown step has redone nothing") {
  CHECK(redone({steps(0, 40), {{.step = 5, .done = 5}, 5}}) == 0);
}

FailureStreak after(const std::vector<std::pair<AttemptWork, std::string>>& attempts) {
  FailureStreak streak;
  for (const auto& [work, how] : attempts) streak = streak.after(work, how);
  return streak;
}

TEST_CASE("three restarts that fail alike without a new step are hopeless") {
  const std::pair<AttemptWork, std::string> stuck{steps(0, 7), "a"}, no_steps{{}, "a"};
  CHECK_FALSE(after({stuck, stuck, stuck}).is_hopeless());
  CHECK(after({no_steps, no_steps, no_steps, no_steps}).is_hopeless());
  const RestartDecision decision = decide_restart(
      Result::failed, {.max_restarts = 9}, Signalled::none, after({stuck, stuck, stuck, stuck}));
  CHECK((decision.gives_up && !decision.goes_on && !decision.out_of_restarts));
}

TEST_CASE("a new step, another error, an outside cause or other work keeps the restarts going") {
  const std::pair<AttemptWork, std::string> stuck{steps(0, 7), "a"}, killed{steps(0, 7), ""},
      inference{{.productive = 600}, "a"};
  CHECK_FALSE(after({stuck, stuck, stuck, {steps(7, 8), "a"}}).is_hopeless());
  CHECK_FALSE(after({stuck, stuck, stuck, {steps(0, 7), "b"}}).is_hopeless());
  CHECK_FALSE(after({killed, killed, killed, killed}).is_hopeless());
  CHECK_FALSE(after({inference, inference, inference, inference}).is_hopeless());
}

TEST_CASE("an attempt that reached a new step is restarted at once") {
  RestartBackoff backoff;
  for (const int step : {1, 2, 3}) CHECK(backoff.next_delay(1, step) == 0);
  backoff.next_delay(1, 3);
  CHECK(backoff.next_delay(1, 3) > 0);
}

}  // namespace
}  // namespace accel::analysis
