#include <cmath>

#include "analysis/timing/history.hpp"
#include "analysis/timing/time_meter.hpp"
#include "render/pace.hpp"
#include "support/catch.hpp"

namespace accel::analysis {
namespace {

bool is_about(double found, double expected) { return std::abs(found - expected) < 0.01; }

/// Feeds a meter with the readings and samples of a rank, one second at a time.
struct Rank {
  /// Spends `seconds` like this: `share` of each second on `activity` at `line`, and the rest in
  /// the model.
  Rank& run(int seconds, Activity activity = Activity::model, double share = 0, int line = 1,
            int steps_a_second = 10) {
    for (int second = 0; second < seconds; ++second) {
      meter.add(protocol::ActivitySample{
          activity, {{"/a/t.py", line, "f"}}, share, activity == Activity::data ? workers : -1});
      meter.add(protocol::ActivitySample{Activity::model, {{"/a/t.py", 99, "forward"}}, 1 - share});
      timing.clock += 1;
      if (activity == Activity::data || activity == Activity::loader_start) timing.data += share;
      if (activity == Activity::communication) timing.communication += share;
      if (activity == Activity::saving) timing.saving += share;
      if (steps_a_second > 0) timing.stepped_at = timing.clock;
      meter.add(timing, steps += steps_a_second);
    }
    return *this;
  }

  Rank() { meter.add(timing, steps); }

  TimeMeter meter;
  protocol::Timing timing;
  std::int64_t steps = 1;
  int workers = 0;
};

Pace pace_of(const std::vector<Rank>& ranks, const protocol::Steps& steps = {}) {
  std::vector<RankTiming> timings;
  for (const Rank& rank : ranks) {
    timings.push_back(rank.meter.timing().value());
    timings.back().rank = static_cast<int>(timings.size()) - 1;
    timings.back().idle_cores = 7;
  }
  return recent_pace(timings, steps);
}

std::string sentence(const std::vector<Rank>& ranks) {
  return render::bottleneck_text(pace_of(ranks).bottleneck.value());
}

TEST_CASE("the shares and the rate are recent, and the time left allows for earlier pauses") {
  Rank rank;
  rank.run(60, Activity::saving, 1, 1, 0).run(60, Activity::data, 0.4);
  const Pace pace = pace_of({rank}, {.step = 600, .total = 1600});
  CHECK(is_about(pace.steps_per_second, 10));
  CHECK(is_about(pace.shares.value().data, 0.4));
  CHECK(is_about(pace.shares.value().compute, 0.6));
  CHECK(is_about(pace.shares.value().saving, 0));
  CHECK(pace.seconds_left > 180);
  CHECK(pace.seconds_left < 200);
}

TEST_CASE("the rate falls while no step comes, and long steps keep their rate") {
  CHECK(pace_of({Rank().run(30).run(100, Activity::data, 1, 1, 0)}).steps_per_second < 0.2);
  Rank slow;
  for (int step = 0; step < 8; ++step)
    slow.run(19, Activity::model, 0, 1, 0).run(1, Activity::model, 0, 1, 1);
  slow.run(15, Activity::model, 0, 1, 0);
  CHECK(render::rate_text(pace_of({slow}).steps_per_second) == "20 s/step");
}

TEST_CASE("a pause that is skipped counts for nothing") {
  Rank rank;
  rank.run(10).meter.skip();
  rank.timing.clock += 500;
  rank.timing.communication += 500;
  rank.meter.add(rank.timing, rank.steps);
  const Pace pace = pace_of({rank.run(10)});
  CHECK(is_about(pace.steps_per_second, 10));
  CHECK(is_about(pace.shares.value().communication, 0));
}

TEST_CASE("a wait for a loader names the line of its worker") {
  Rank rank;
  rank.workers = 1;
  rank.run(10, Activity::data, 0.61).meter.add_from_worker({{"/a/data.py", 41, "decode"}}, 0.1);
  rank.run(1, Activity::data, 0.61);
  CHECK(sentence({rank, rank}) ==
        "All ranks wait for data 61% of the time, mostly at data.py:41 in decode. Each has 1 "
        "loader worker and 7 idle cores, so raise the DataLoader's num_workers.");
}

TEST_CASE("a rank that delays the others is named, and not their communication") {
  const Rank waits = Rank().run(10, Activity::communication, 0.4, 5);
  const auto with = [&](Activity activity) {
    return sentence({waits, Rank().run(10, activity, 0.4, 7), waits});
  };
  CHECK(with(Activity::saving)
            .starts_with("Rank 1 spends 40% of the time saving, mostly at t.py:7 in f, and that "
                         "holds up the other ranks."));
  CHECK(with(Activity::script).starts_with("Rank 1 spends 40% of the time outside the model"));
  CHECK(with(Activity::evaluation).ends_with("Evaluate on all ranks, or less often."));
  CHECK(with(Activity::loader_start).ends_with("Pass persistent_workers=True to the DataLoader."));
  CHECK(with(Activity::model)
            .starts_with("Rank 1 computes longer than the others, which wait 40% of the time for "
                         "that, mostly at t.py:7 in f."));
  CHECK(with(Activity::communication)
            .starts_with("All ranks spend 40% of the time communicating, mostly at t.py:5"));
}

TEST_CASE("small delays are not named, and neither is anything in the first seconds") {
  CHECK(sentence({Rank().run(10, Activity::data, 0.05)})
            .starts_with("The job spends 95% of the time computing, mostly at t.py:99"));
  CHECK(!pace_of({Rank().run(2, Activity::data, 0.9)}).bottleneck);
}

TEST_CASE("a rare long save is named between two saves") {
  CHECK(sentence({Rank().run(10).run(100, Activity::saving, 1, 3, 0).run(290)})
            .starts_with("Since the first step, the job spends 25% of the time saving"));
}

TEST_CASE("a rank with very many lines keeps its hottest line and its shares") {
  Rank rank;
  rank.run(1000, Activity::script, 0.5, 1);
  for (int line = 100; line < 1100; ++line) rank.run(1, Activity::script, 0.5, line);
  const TimeUse whole = rank.meter.timing().value().whole;
  CHECK(is_about(whole.script, 0.5));
  CHECK(whole.hotspots.at(1).first.site.line == 1);
}

TEST_CASE("the history covers the whole job in few points") {
  History history;
  for (int second = 1000; second < 100'000; ++second)
    history.add(second, {.steps_per_second = second < 50'000 ? 2.0 : 4.0, .loss = 1});
  const std::vector<History::Point> points = history.points();
  CHECK(points.size() <= 128);
  CHECK(is_about(points[points.size() / 4].steps_per_second, 2));
  CHECK(is_about(points.back().steps_per_second, 4));
  CHECK(is_about(points.back().loss.value(), 1));
}

}  // namespace
}  // namespace accel::analysis
