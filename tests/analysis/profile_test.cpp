#include "analysis/profile/profile.hpp"

#include <cmath>

#include "analysis/profile/hot_lines.hpp"
#include "render/profile_trace.hpp"
#include "support/catch.hpp"

namespace accel::analysis {
namespace {

using protocol::Json;
using protocol::MachineProfile;
using protocol::ProfilePiece;

constexpr Nanoseconds kMillisecond = 1'000'000, kNoon = 1'800'000'000'000 * kMillisecond;

/// A sample that was asked for at `time` and answered a millisecond later.
ProfilePiece sample_at(Nanoseconds time, int rank, std::vector<std::size_t> stack,
                       std::vector<Frame> new_frames = {}) {
  return {.rank = rank,
          .asked_at = time,
          .answered_at = time + kMillisecond,
          .sample = protocol::StackSample{std::move(new_frames), {{"", std::move(stack)}}}};
}

Json events_of(const Profile& profile) {
  std::string text;
  render::write_trace(profile, [&](std::string_view part) { text += part; });
  return Json::parse(text)["traceEvents"];
}

TEST_CASE("a clock is corrected only by as much as the messages prove") {
  for (const Nanoseconds ahead : {0, 3, -3, 5000, -5000}) {
    ClockOffset clock;
    clock.add(0, 80 + ahead, 100);
    clock.add(200, 205 + ahead, 210);
    CHECK(clock.value() == (std::abs(ahead) <= 5 ? 0 : ahead > 0 ? ahead - 5 : ahead + 5));
  }
}

TEST_CASE("a machine whose clock is an hour ahead lines up with the others in the trace") {
  Profile profile;
  for (const int rank : {0, 1}) {
    const Nanoseconds clock = kNoon + rank * (3'600'000 * kMillisecond);
    const protocol::OperatorBatch batch{.kinds = {{"X", "gemm", "kernel", "GPU 0, stream 7"}},
                                        .events = {{0, clock + 2 * kMillisecond, 500}}};
    const MachineProfile reply{.time = clock,
                               .ranks = {rank},
                               .pieces = {sample_at(clock, rank, {0}, {{"t.py", 1, "train"}}),
                                          {.rank = rank, .operators = batch}}};
    profile.add_rank(rank, "node");
    profile.add(reply, kNoon, kNoon);
  }
  std::vector<double> starts;
  for (const Json& event : events_of(profile)) {
    if (event["ph"] == "X") starts.push_back(event["ts"]);
  }
  CHECK(starts == std::vector<double>{0, 2000, 0, 2000});
}

TEST_CASE("a line's share is its time, not its count of samples") {
  const std::vector<Frame> frames{{"/a/t.py", 1, "slow"},
                                  {"/a/t.py", 2, "quick"},
                                  {"/env/site-packages/torch/nn/linear.py", 3, "forward"},
                                  {"/env/site-packages/transformers/model.py", 4, "forward"}};
  MachineProfile reply{.pieces = {sample_at(kNoon, 0, {2, 3, 0}, frames)}};
  for (int time = 90; time < 100; ++time)
    reply.pieces.push_back(sample_at(kNoon + time * kMillisecond, 0, {1}));
  Profile profile;
  profile.add_rank(0, "node");
  profile.add(reply, 0, 0);
  const std::vector<HotLine> lines = hot_lines(profile, ThreadGroup::main_threads).lines;
  REQUIRE(lines.size() == 2);
  CHECK(lines[0].frame == Frame{"t.py", 1, "slow"});
  CHECK(std::lround(100 * lines[0].share) == 90);
  CHECK(lines[0].callees.at(0).frame.file == "transformers/model.py");
}

TEST_CASE("pieces of a profile that make no sense are left out") {
  const protocol::OperatorBatch batch{.events = {{0, kNoon, 1}, {-1, kNoon, 1}}};
  const MachineProfile reply{.time = -1,
                             .ranks = {0, 9},
                             .pieces = {sample_at(kNoon, 0, {7}),
                                        sample_at(kNoon, 9, {0}, {{"t.py", 1, "train"}}),
                                        sample_at(-kNoon, 0, {0}, {{"t.py", 1, "train"}}),
                                        {.operators = batch}}};
  Profile profile;
  profile.add_rank(0, "node");
  profile.add(reply, kNoon, kNoon);
  CHECK(!profile.has_samples());
  for (const Json& event : events_of(profile)) CHECK(event["ph"] == "M");
}

}  // namespace
}  // namespace accel::analysis
