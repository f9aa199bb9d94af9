// Tests the search for stragglers, and the status of a job as text, JSON and metrics.
#include "analysis/status.hpp"

#include <random>

#include "base/text.hpp"
#include "render/status_data.hpp"
#include "render/status_text.hpp"
#include "support/catch.hpp"

namespace accel::render {
namespace {

using namespace analysis;

/// Samples a rank 20 times a second, which waits with the chance that `share` gives for that time.
WaitStatistics sampled(
    double seconds, unsigned seed, const std::function<double(double)>& share,
    const std::function<bool(double)>& advances = [](double) { return true; }) {
  std::mt19937 random(seed);
  WaitMeter meter;
  std::uint64_t collectives = 1;
  for (int sample = 0; sample < 20 * seconds; ++sample) {
    const double time = sample / 20.0;
    collectives += advances(time);
    meter.add(time, collectives, std::bernoulli_distribution(share(time))(random), {"t.py", 1});
  }
  return meter.statistics();
}

std::vector<int> late_among(const std::vector<WaitStatistics>& all) {
  std::map<int, const WaitStatistics*> by_rank;
  for (int rank = 0; const WaitStatistics& each : all) by_rank[rank++] = &each;
  std::vector<int> ranks;
  for (const Straggler& late : find_stragglers(by_rank)) ranks.push_back(late.rank);
  return ranks;
}

std::vector<int> late_with(const std::vector<double>& shares, double seconds, unsigned seed = 0) {
  std::vector<WaitStatistics> all;
  all.reserve(shares.size());
  for (const double share : shares) {
    all.push_back(sampled(seconds, 100 * seed + all.size(), [=](double) { return share; }));
  }
  return late_among(all);
}

TEST_CASE("stragglers are the few that all others wait for") {
  CHECK(late_with({0.6, 0.6, 0.05, 0.6}, 6) == std::vector{2});
  CHECK(late_with({0.05, 0.6, 0.05, 0.6, 0.6}, 30) == std::vector{0, 2});
  CHECK(late_with({0.2, 0, 0.2}, 30) == std::vector{1});
  CHECK(late_with({0.9, 0.05, 0.05}, 30).empty());
  CHECK(late_with({0.9, 0.05}, 3).empty());
  CHECK(late_with({0.05}, 30).empty());
}

TEST_CASE("the noise of sampling names nobody in an even job") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    for (const double seconds : {5, 10, 30})
      CHECK(late_with({0.5, 0.5, 0.5}, seconds, seed).empty());
  }
}

TEST_CASE("one long wait, as for an evaluation, makes no straggler") {
  const auto trains = [](double time) { return time < 3 || time > 100; };
  const auto share = [=](double during) {
    return [=](double time) { return trains(time) ? 0.1 : during; };
  };
  CHECK(late_among({sampled(104, 1, share(0), trains), sampled(104, 2, share(1), trains)}).empty());
}

MachineStatus machine(const std::string& host, int first_rank, const std::string& output) {
  MachineStatus status{.host = host, .state = "running", .world_size = 8, .idle = 0};
  for (int rank = first_rank; rank < first_rank + 4; ++rank) {
    status.ranks.push_back({rank, 4000000 + rank, "GPU 0", "waiting", "all_gather_into_tensor",
                            81204000, 1250, 31LL << 30, 12, 1, 79LL << 30, output});
  }
  return status;
}

TEST_CASE("the table folds ranks that are alike, and fits its width") {
  StatusReplies replies{{"ab12cd", 1, std::string(300, 'x')},
                        8000,
                        {machine("node-a.cluster.example", 0, "損失\t" + std::string(200, 'y')),
                         machine("node-b", 4, "")}};
  replies.machines[0].ranks[3].state = "running";
  replies.machines[0].ranks[3].site = {"データ.py", 41, "load"};
  for (const std::size_t width : {50, 80, 200}) {
    const std::string shown = status_text(JobStatus(replies), width);
    for (const std::string& line : text::split(shown, "\n")) CHECK(text::columns(line) <= width);
    for (const char* part : {"\n0-2 ", "\n3 ", "\n4-7 ", "データ.py:41", "損失 yyy"})
      CHECK_CONTAINS(shown, part);
  }
  CHECK_CONTAINS(status_text(JobStatus(replies), 80), "79 GiB");
}

TEST_CASE("a machine that does not answer leaves its ranks unknown") {
  const JobStatus job({{}, 1, {machine("a", 0, ""), {.host = "b"}}});
  const nlohmann::json last = status_json(job)["ranks"][7];
  CHECK((last["state"] == "unknown" && last["host"] == "b" && last["collectives"].is_null()));
  CHECK_CONTAINS(status_text(job, 80), "no answer from b");
}

TEST_CASE("an absurd attempt in an answer does not overflow") {
  const JobStatus job({{}, 1, {{.host = "a", .state = "running", .attempt = INT32_MAX}}});
  CHECK(job.attempt == 1 << 30);
  CHECK(!text::contains(status_heading(job, 80).front(), "-"));
}

TEST_CASE("a rank's stack reaches the client as frames, and becomes text there") {
  MachineStatus sent = machine("a", 0, "");
  const Stack stack{{"/src/t.py", 4, "load", "read()"}, {"/src/t.py", 9, "main"}};
  for (RankStatus& rank : sent.ranks) rank.snapshot = rank_snapshot({{{.stack = stack}}});
  const JobStatus job({{}, 1, {nlohmann::json(sent).get<MachineStatus>()}});
  const nlohmann::json ranks = stacks_json(job, -1)["ranks"];
  CHECK(ranks[3]["frames"].get<Stack>() == stack);
  CHECK(ranks[3]["stack"] == "/src/t.py:4 in load: read()\n/src/t.py:9 in main");
  CHECK(ranks[4]["frames"] == nlohmann::json::array());
}

TEST_CASE("a label stays text in the metrics") {
  CHECK_CONTAINS(metrics_text({{"id"}, 1, {machine("a\"\\\nb", 0, "")}}),
                 R"(host="a\"\\\nb",rank="3"} 81204000)");
}

}  // namespace
}  // namespace accel::render
