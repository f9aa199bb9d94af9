// Tests which ranks the hang analysis blames, given their snapshots.
#include "analysis/hang_analysis.hpp"

#include <csignal>

#include <fmt/format.h>

#include "analysis/stacks.hpp"
#include "base/text.hpp"
#include "render/evidence.hpp"
#include "render/report.hpp"
#include "support/catch.hpp"

namespace accel::render {
namespace {

using namespace analysis;
using protocol::ProcessGroup;

const std::string kTorch = "/env/site-packages/torch/";

Stack at(int line, const std::string& code = "") { return {{"/src/t.py", line, "main", code}}; }

Stack calling(const std::string& function, int line) {
  return {{kTorch + "distributed/distributed_c10d.py", 1, function}, at(line).front()};
}

RankSnapshot running(Stack stack, std::vector<ProcessGroup> groups = {}) {
  RankSnapshot snapshot = rank_snapshot({{{.stack = std::move(stack)}}, std::move(groups)});
  snapshot.state = 'S';
  return snapshot;
}

ProcessGroup pending(const std::string& kind, const std::string& shapes = "",
                     const std::string& name = "", std::vector<int> members = {}) {
  return {name, std::move(members), 7, {7, kind, shapes, at(std::ssize(kind))}};
}

RankSnapshot in(const std::string& kind, const std::string& shapes = "") {
  return running(at(1), {pending(kind, shapes)});
}

const RankSnapshot kBusy = running(at(41, "load()"), {{.entered = 6}});
const RankSnapshot kEnded;

/// Returns a hung job, with each rank on a machine of its own.
Outcomes job_of(const std::vector<RankSnapshot>& snapshots) {
  Outcomes machines;
  for (const RankSnapshot& snapshot : snapshots) {
    const bool runs = snapshot.state != '?';
    const RankOutcome rank{{.rank = static_cast<int>(machines.size()),
                            .status = {.signal = runs ? SIGTERM : 0},
                            .signalled = runs},
                           {},
                           snapshot};
    machines.push_back(read_outcome(Outcome{.ranks = {rank}, .hung_after = 5, .idle = 5}));
  }
  return machines;
}

protocol::Report report_on(const Outcomes& machines) { return to_report(judge(machines)); }

std::string blamed(const std::vector<RankSnapshot>& snapshots) {
  const Outcomes machines = job_of(snapshots);
  RankRefs ranks;
  for (const auto& machine : machines) ranks.push_back({&*machine, machine->ranks.data()});
  const RankRefs culprits = analyze_hang(ranks).culprits;
  return culprits.empty() ? "nobody" : name_ranks(culprits);
}

TEST_CASE("the rank that never entered is named, with where it is instead") {
  const std::vector job{in("all_reduce", "Float[4]"), kBusy, in("all_reduce", "Float[4]")};
  CHECK(blamed(job) == "rank 1");
  const std::string text = report_on(job_of(job)).text;
  CHECK_CONTAINS(text, "never entered all_reduce Float[4] (number 7 of the default group)");
  CHECK_CONTAINS(text, "/src/t.py:41 in main: load()");
  CHECK(blamed({in("barrier"), kBusy, kBusy, kBusy}) == "ranks 1-3");
}

TEST_CASE("where no rank is seen to wait, the counts of collectives name the one that is behind") {
  const auto entered = [](int all, int pair) {
    return running(at(1), {{.entered = all}, {.name = "1", .entered = pair}});
  };
  CHECK(blamed({entered(7, 3), entered(6, 3)}) == "rank 1");
  CHECK_CONTAINS(report_on(job_of({entered(7, 3), entered(6, 3)})).text,
                 "(number 7 of the default");
  CHECK(blamed({entered(7, 3), entered(7, 3)}) == "nobody");
  // Rank 1 is behind in one group only because it waits in the other.
  CHECK(blamed({running(at(1), {{.entered = 7}}), entered(6, 4), entered(6, 3)}) == "rank 2");
  CHECK(blamed({entered(7, 3), entered(6, 4)}) == "nobody");
}

TEST_CASE("where the counts agree, the rank that does not wait for its GPU is named") {
  const RankSnapshot on_host = running(at(41, "load()"), {{.entered = 7}});
  RankSnapshot on_gpu = running(at(1), {{.entered = 7}});
  on_gpu.waits_for_gpu = true;
  CHECK(blamed({on_gpu, on_host, on_gpu}) == "rank 1");
  CHECK_CONTAINS(report_on(job_of({on_gpu, on_host})).text, "CUDA graph");
  CHECK(blamed({on_gpu, on_gpu}) == "nobody");
}

TEST_CASE("a rank in another collective is named only against a majority") {
  CHECK(blamed({in("barrier"), in("all_reduce"), in("all_reduce")}) == "rank 0");
  CHECK(blamed({in("barrier"), in("all_reduce")}) == "nobody");
  CHECK(blamed({in("barrier"), in("barrier"), in("gather"), in("gather")}) == "nobody");
  CHECK(blamed({in("all_gather", "Float[8]"), in("all_gather", "Float[8]"),
                in("all_gather", "Float[5]")}) == "rank 2");
  CHECK(blamed({in("scatter", "Float[8]"), in("scatter"), in("scatter")}) == "nobody");
  CHECK_CONTAINS(report_on(job_of({in("barrier"), in("barrier")})).text, "all ranks have entered");
}

TEST_CASE("a rank that died in a collective without a record is not taken for the odd one") {
  const RankSnapshot unknown{.waits = {{.kind = Wait::Kind::unknown}}};
  CHECK(blamed({unknown, in("all_reduce"), in("all_reduce")}) == "nobody");
  CHECK(blamed({unknown, unknown}) == "nobody");
  CHECK(blamed({unknown, in("all_reduce"), in("all_reduce"), in("barrier")}) == "rank 3");
}

TEST_CASE("a rank that does not answer is only suspected, and only if no other is absent") {
  const RankSnapshot silent{.state = 'R', .unresponsive = true};
  CHECK(blamed({silent, kBusy, in("all_reduce")}) == "rank 1");
  CHECK_CONTAINS(report_on(job_of({silent, in("barrier")})).text, "may not have entered barrier");
}

TEST_CASE("a rank that has gone ahead is compared by what it entered at that number") {
  const auto ahead = [](const std::string& kind) {
    return running(at(1), {{"", {}, 8, {8, "barrier"}, {{7, kind, "Float[0]"}}}});
  };
  CHECK(blamed({in("broadcast", "Float[0]"), in("all_gather"), ahead("broadcast")}) == "rank 1");
  const std::vector job{in("all_gather", "Float[8]"), in("all_gather", "Float[8]"),
                        ahead("all_gather")};
  CHECK_CONTAINS(report_on(job_of(job)).text, "entered all_gather Float[0] (number 7");
}

TEST_CASE("waits are followed through groups, to a rank that waits for nobody") {
  const RankSnapshot for_3 =
      running(at(1), {{.entered = 6}, pending("all_reduce", "", "1", {2, 3})});
  CHECK(blamed({in("barrier"), in("barrier"), for_3, kBusy}) == "rank 3");
  CHECK(blamed({kBusy, kEnded, for_3, kBusy}) == "rank 3");
  const auto in_1 = [](const char* kind) {
    return running(at(1), {pending(kind, "", "1", {0, 1, 2})});
  };
  CHECK(blamed({in_1("barrier"), in_1("broadcast"), in_1("barrier"), in("reduce"), in("reduce"),
                in("reduce"), in("reduce")}) == "rank 1");
}

TEST_CASE("a rank that waits to receive is not at fault") {
  const RankSnapshot receiving = running(calling("recv", 3), {{.entered = 6}});
  CHECK(blamed({in("barrier"), receiving, kBusy}) == "rank 2");
  CHECK(blamed({in("barrier"), receiving, in("barrier")}) == "nobody");
}

TEST_CASE("ranks that have left") {
  CHECK(blamed({kEnded, in("barrier"), in("barrier")}) == "rank 0");
  CHECK(blamed({kEnded, in("barrier"), kEnded}) == "rank 1");
}

TEST_CASE("on GPUs a rank waits at its next sync, not in the collective") {
  const Stack syncing = at(90, "total += loss.item()");
  ProcessGroup ahead = pending("all_reduce");
  ahead.entered = 9;
  CHECK(blamed({running(syncing, {ahead}), running(syncing, {ahead}), kBusy}) == "rank 2");
  // The same with stacks alone.
  CHECK(blamed({running(syncing), running(calling("barrier", 93)), running(at(41))}) == "rank 2");
  CHECK(blamed({running(syncing), running(syncing), running(at(41))}) == "rank 2");
  CHECK(blamed({running(syncing), running(calling("barrier", 9)),
                running(calling("barrier", 9))}) == "nobody");
}

TEST_CASE("a rank of which nothing is known is not named") {
  CHECK(blamed({in("barrier"), {.state = 'S'}}) == "nobody");
  CHECK(blamed({kBusy, kBusy}) == "nobody");
}

TEST_CASE("ranks that join under a wrong number") {
  const auto joining = [](int rank, int world_size) {
    RankSnapshot snapshot = running(calling("init_process_group", 2));
    snapshot.claimed_rank = rank;
    snapshot.claimed_world_size = world_size;
    return snapshot;
  };
  CHECK(blamed({joining(0, 3), joining(1, 3), joining(1, 3)}) == "rank 2");
  CHECK(blamed({joining(0, 2), joining(1, 8)}) == "rank 1");
  CHECK_CONTAINS(report_on(job_of({joining(0, 8), joining(1, 8)})).text,
                 "asked for a world size of 8");
}

TEST_CASE("a deep stack shows the user's frames, and folds those of libraries") {
  Stack stack(30, Frame{kTorch + "nn/module.py", 5, "_call"});
  stack.push_back({"/src/model.py", 8, "forward", "x = self.net(x)"});
  stack.resize(60, Frame{"/env/site-packages/transformers/trainer.py", 7, "train"});
  stack.push_back({"/src/t.py", 3, "<module>", "trainer.train()\x1b[2J"});
  CHECK(stack_text(stack) ==
        "torch/nn/module.py:5 in _call, under 29 frames of torch\n"
        "/src/model.py:8 in forward: x = self.net(x)\n"
        "transformers/trainer.py:7 in train, under 28 frames of transformers\n"
        "/src/t.py:3 in <module>: trainer.train()");
  CHECK(text::split(stack_text(Stack(500, at(1).front())), "\n").size() == 15);
}

}  // namespace
}  // namespace accel::render
