#include "analysis/restart.hpp"

#include "support/catch.hpp"

namespace accel::analysis {
namespace {

const AttemptContext kOneLeft{.restarts = 1, .max_restarts = 2};
const AttemptContext kNoneLeft{.restarts = 2, .max_restarts = 2};

TEST_CASE("only a failure or a hang restarts, and only while a restart is left") {
  for (const Result result : {Result::failed, Result::hung}) {
    CHECK(decide_restart(result, kOneLeft).goes_on);
    CHECK(decide_restart(result, kOneLeft).restarts == 2);
    CHECK_FALSE(decide_restart(result, kNoneLeft).goes_on);
    CHECK(decide_restart(result, kNoneLeft).out_of_restarts);
  }
  for (const Result result : {Result::succeeded, Result::not_started})
    CHECK_FALSE(decide_restart(result, kOneLeft).goes_on);
}

TEST_CASE("taking machines in uses no restart") {
  CHECK(decide_restart(Result::regrouped, kNoneLeft).goes_on);
  CHECK(decide_restart(Result::regrouped, kOneLeft).restarts == 1);
}

TEST_CASE("a stop signal ends the job, unless the job can do without the machines that got it") {
  AttemptContext elastic = kOneLeft;
  elastic.may_leave = true;
  CHECK(decide_restart(Result::stopped, elastic, Signalled::some).goes_on);
  CHECK_FALSE(decide_restart(Result::stopped, elastic, Signalled::all).goes_on);
  CHECK_FALSE(decide_restart(Result::failed, kOneLeft, Signalled::some).goes_on);
  CHECK_FALSE(decide_restart(Result::not_started, elastic, Signalled::some).goes_on);
}

}  // namespace
}  // namespace accel::analysis
