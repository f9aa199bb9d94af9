// Tests how `accel test` pairs machines, and which machine or link it blames.
#include "check/pairing.hpp"

#include <functional>
#include <set>

#include "support/catch.hpp"

using namespace accel::check;

namespace {

/// Returns the verdict for a job of `machines` machines, where `rate` gives each pair's bandwidth.
PairVerdict verdict_on(int machines, const std::function<double(int, int)>& rate) {
  std::vector<Measurement> pairs;
  std::vector<std::string> hosts;
  for (int machine = 0; machine < machines; ++machine) {
    hosts.push_back("node-" + std::to_string(machine));
    for (int round = 0; round < count_rounds(machines); ++round) {
      const int partner = partner_of(machine, round, machines).value_or(-1);
      if (partner > machine) pairs.push_back({machine, partner, rate(machine, partner), "refused"});
    }
  }
  return judge_pairs(pairs, hosts);
}

}  // namespace

TEST_CASE("partners choose each other, and none twice") {
  for (int machines = 2; machines < 40; ++machines) {
    for (int machine = 0; machine < machines; ++machine) {
      std::set<int> partners;
      for (int round = 0; round < count_rounds(machines); ++round) {
        const auto partner = partner_of(machine, round, machines);
        if (!partner) continue;
        REQUIRE(partner_of(*partner, round, machines) == machine);
        REQUIRE((*partner != machine && partners.insert(*partner).second));
      }
      REQUIRE(std::ssize(partners) >= std::min(machines - 1, 2));
    }
  }
}

TEST_CASE("the bad machine is named, and none of its partners") {
  for (int machines = 3; machines < 20; ++machines) {
    for (int bad = 0; bad < machines; ++bad) {
      for (const double rate : {0.0, 1e7}) {
        const PairVerdict verdict =
            verdict_on(machines, [&](int a, int b) { return a == bad || b == bad ? rate : 1e9; });
        REQUIRE(verdict.culprit == bad);
        CHECK_CONTAINS(verdict.text, rate == 0 ? "is unreachable" : "is slow: 10.0 MB/s");
        CHECK(verdict.text.find(';') == std::string::npos);
      }
    }
  }
}

TEST_CASE("one bad link is no machine's fault, and a spread is nobody's") {
  CHECK(verdict_on(4, [](int a, int b) { return a == 1 && b == 3 ? 0 : 1e9; }).text ==
        "the link between machine 1 (node-1) and machine 3 (node-3) is down: refused");
  CHECK(verdict_on(8, [](int a, int b) { return 1e9 + 2e8 * (a + b); }).culprit == -1);
  CHECK_CONTAINS(verdict_on(2, [](int, int) { return 0; }).text, "cannot connect to each other");
}
