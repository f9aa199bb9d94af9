// Tests the choice of an attempt's launchers.
#include "rendezvous/coordinator/quorum.hpp"

#include "support/catch.hpp"

namespace accel::rendezvous {
namespace {

using enum Candidate::State;
using Chosen = std::vector<int>;

Chosen choose(const std::vector<Candidate>& candidates, const Timing& timing = {}) {
  return quorum(candidates, {.min_machines = 2, .max_machines = 3, .last_call = 30}, timing);
}

TEST_CASE("a job starts with the most machines, or at the last call with enough") {
  const Timing early{.now = 29, .absent = std::nullopt}, late{.now = 30, .absent = std::nullopt};
  CHECK(choose({{ready}, {ready}}, early).empty());
  CHECK(choose({{ready}, {ready}}, late) == Chosen{0, 1});
  CHECK(choose({{ready}, {unfit}, {arriving}}, late).empty());
  CHECK(choose({{ready}, {ready}, {ready}, {ready}}, early) == Chosen{0, 1, 2});
}

TEST_CASE("survivors keep their order, and are waited for") {
  CHECK(choose({{ready}, {ready, 3}, {ready, 1}}) == Chosen{2, 1, 0});
  CHECK(choose({{ready}, {ready}, {ready, 0}, {expected, 1}}).empty());
  CHECK(choose({{ready, 0}, {ready, 1}}, {.now = 1, .absent = 1}).empty());
}

TEST_CASE("a spare is waited for only if it is needed, and a newcomer never") {
  CHECK(choose({{ready, 0}, {ready, 1}, {expected}}).empty());
  CHECK(choose({{ready, 0}, {ready, 1}, {ready, 2}, {expected}}) == Chosen{0, 1, 2});
  CHECK(choose({{ready, 0}, {ready, 1}, {arriving}}) == Chosen{0, 1});
}

TEST_CASE("a suspect gives way only to a spare") {
  const Candidate suspect{ready, 0, 0, true};
  CHECK(choose({suspect, {ready, 1}, {ready, 2}}) == Chosen{0, 1, 2});
  CHECK(choose({suspect, {ready, 1}, {ready, 2}, {expected}}).empty());
  CHECK(choose({suspect, {ready, 1}, {ready, 2}, {ready}}) == Chosen{1, 2, 3});
}

TEST_CASE("nothing starts while a machine that is cut off may run") {
  CHECK(choose({{ready}, {ready}, {ready}}, {.now = 9, .fenced_until = 10}).empty());
}

}  // namespace
}  // namespace accel::rendezvous
