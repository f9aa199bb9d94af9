// Tests the coordinator with hand-written sequences of messages.
#include "rendezvous/coordinator/coordinator.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "rendezvous/coordinator/membership.hpp"
#include "rendezvous/store/keys.hpp"
#include "support/catch.hpp"

namespace accel::rendezvous {
namespace {

Join join_of(int index, int launchers) {
  const std::string number = std::to_string(index);
  return {.run_id = "job",
          .host_name = "h" + number,
          .max_launchers = launchers,
          .min_machines = launchers,
          .requested_index = index,
          .store_address = "10.0.0.1",
          .address = "10.0.1." + std::to_string(index % 256)};
}

/// A coordinator over a store in memory, whose launchers' tokens are "0", "1" and so on.
struct Job {
  explicit Job(const Join& own)
      : coordinator(
            own, "0", 30,
            [this](const std::string& key, const StoreBody& message) {
              store[key] = to_store({message});
              bytes += store[key].size();
            },
            [](const std::string&) { return false; }) {
    join(0, own);
  }
  explicit Job(int launchers, int present) : Job(join_of(0, launchers)) {
    for (int index = 1; index < present; ++index) join(index, join_of(index, launchers));
  }

  void post(int from, const StoreBody& message) {
    coordinator.receive({message, std::to_string(from)});
  }
  void join(int from, const Join& message, double timeout = 900) {
    post(from, message);
    post(from, Offer{1000 + from, timeout});
  }
  void end_attempt(int launchers, const analysis::RestartDecision& restart) {
    for (int from = 0; from < launchers; ++from) post(from, Concluded{});
    post(0, Judged{true, restart});
  }
  template <typename Kind>
  std::optional<Kind> read(const std::string& key) {
    return store.contains(key) ? from_store_as<Kind>(store[key]) : std::nullopt;
  }
  template <typename Kind>
  std::optional<Kind> latest() {
    int count = 0;
    while (store.contains(key::broadcast(count))) ++count;
    return read<Kind>(key::broadcast(count - 1));
  }
  Assignment assignment(int from) {
    return read<Assignment>(key::assignment(std::to_string(from))).value();
  }

  std::map<std::string, std::string> store;
  std::size_t bytes = 0;
  Coordinator coordinator;
};

TEST_CASE("the rendezvous costs each launcher the same, however many there are") {
  Job small(256, 256);
  Job large(4096, 4096);
  REQUIRE(large.latest<RoundStarted>());
  CHECK(large.assignment(4095).world_size == 4096);
  CHECK(large.store.size() <= 16 * small.store.size());
  CHECK(large.bytes < 18 * small.bytes);
}

TEST_CASE("the shortest timeout of any launcher ends the wait") {
  Job job(4, 2);
  job.join(3, join_of(3, 4), 10);
  job.coordinator.advance(9);
  CHECK(job.latest<Waiting>()->text == "3 of 4 machines here, waiting for 2");
  job.coordinator.advance(1);
  CHECK(job.latest<JobAborted>()->code == 124);
}

TEST_CASE("the job is as idle as its least idle machine that still has ranks") {
  Job job(3, 3);
  const auto idle = [](Idleness idleness) {
    return Notice{.kind = Notice::Kind::idle, .idleness = idleness};
  };
  job.post(0, idle(Idleness::past_timeout));
  job.post(1, idle(Idleness::past_warning));
  CHECK(job.latest<RoundStarted>());
  job.post(2, Concluded{});
  CHECK(job.latest<Notice>()->idleness == Idleness::past_warning);
  job.post(0, OutcomeShared{});
  CHECK_FALSE(job.latest<AllShared>());
  job.post(1, OutcomeShared{});
  CHECK(job.latest<AllShared>());
  job.post(0, idle(Idleness::moving));
  CHECK(job.latest<Notice>()->idleness == Idleness::moving);
}

TEST_CASE("only the silent are lost") {
  Job job(3, 3);
  job.coordinator.advance(29);
  job.post(0, KeepAlive{});
  job.post(2, KeepAlive{});
  CHECK(job.latest<RoundStarted>());
  job.coordinator.advance(1);
  CHECK(job.latest<JobAborted>()->why.starts_with("lost machine 1 (h1):"));
  job.post(0, Leave{});
  CHECK_FALSE(job.coordinator.deserted());
  job.post(2, Leave{});
  CHECK(job.coordinator.deserted());
}

TEST_CASE("leaving after an attempt matters only if another is to follow") {
  for (const bool goes_on : {false, true}) {
    Job job(2, 2);
    job.end_attempt(2, {goes_on});
    job.post(1, Leave{143, "stopped"});
    CHECK(job.latest<JobAborted>().has_value() == goes_on);
  }
}

TEST_CASE("a second claim to a machine rank stands or falls with the first one's launcher") {
  for (const bool alive : {false, true}) {
    Job job(2, 2);
    job.end_attempt(2, {true});
    job.post(7, join_of(1, 2));
    CHECK_FALSE(job.read<Admission>(key::admission("7")));
    job.post(1, alive ? StoreBody(KeepAlive{}) : Disconnected{});
    CHECK(job.read<Admission>(key::admission("7"))->refusal.empty() != alive);
  }
}

TEST_CASE("a stop or a restart of all makes a fixed number of broadcasts") {
  const auto keys_added = [](int launchers) {
    Job job(launchers, launchers);
    const std::size_t before = job.store.size();
    for (int from = 0; from < launchers; ++from) {
      job.post(from, Notice{Notice::Kind::signalled, 15});
      job.post(from, Notice{Notice::Kind::failed});
    }
    job.end_attempt(launchers, {true});
    for (int from = 0; from < launchers; ++from) job.post(from, Offer{1, 900, 1});
    CHECK(job.latest<RoundStarted>()->round.attempt == 1);
    return job.store.size() - before;
  };
  CHECK(keys_added(2) == keys_added(4096));
}

Join elastic(int index, int min_machines, int max_machines) {
  Join message = join_of(index, max_machines);
  message.min_machines = min_machines;
  message.c10d = true;
  message.max_restarts = 9;
  return message;
}

/// Lets time pass, during which only the launchers in `alive` send heartbeats.
void pass(Job& job, int seconds, const std::vector<int>& alive) {
  for (; seconds > 0; --seconds) {
    for (const int from : alive) job.post(from, KeepAlive{});
    job.coordinator.advance(1);
  }
}

TEST_CASE("a closed connection holds the next attempt up, unless the ranks are known to be gone") {
  for (const bool ranks_ended : {false, true}) {
    Job job(elastic(0, 2, 2));
    job.join(1, elastic(1, 2, 2));
    job.join(2, elastic(2, 2, 2));
    job.post(1, Disconnected{ranks_ended});
    job.end_attempt(1, {true});
    for (const int from : {0, 2}) job.post(from, Offer{1, 900, 1});
    CHECK(job.assignment(0).attempt == (ranks_ended ? 1 : 0));
    pass(job, 29, {0, 2});
    CHECK(job.assignment(0).attempt == (ranks_ended ? 1 : 0));
    pass(job, 1, {0, 2});
    CHECK(job.assignment(0).attempt == 1);
  }
}

TEST_CASE("a machine that keeps arriving and going interrupts the job ever more rarely") {
  Job job(elastic(0, 1, 2));
  pass(job, 1, {0});
  int regroups = 0;
  for (int second = 0; second < 3600; ++second) {
    const int visitor = 1 + second;
    job.post(visitor, elastic(1, 1, 2));
    job.post(visitor, Offer{1, 900, regroups});
    pass(job, 1, {0});
    const bool interrupted = job.latest<Notice>().has_value();
    job.post(visitor, Leave{1});
    if (!interrupted) continue;
    job.end_attempt(1, {true});
    job.post(0, Offer{1, 900, ++regroups});
  }
  CHECK(regroups == 11);
}

TEST_CASE("what every launcher has read is erased, and nothing else") {
  Job job(2, 2);
  job.post(0, PeerRequest{{"?"}, "t", 0});
  job.end_attempt(2, {true});
  for (const int from : {0, 1}) job.post(from, Offer{1, 900, 1});
  job.post(0, PeerRequest{{"?"}, "u", 0});
  job.post(0, KeepAlive{.next_broadcast = 1000});
  CHECK(job.coordinator.take_obsolete_keys().empty());
  job.post(1, KeepAlive{.next_broadcast = 2});
  CHECK(job.coordinator.take_obsolete_keys() ==
        text::Strings{key::broadcast(0), key::broadcast(1)});
  job.post(1, KeepAlive{.next_broadcast = 1000});
  const text::Strings rest = job.coordinator.take_obsolete_keys();
  CHECK(std::ranges::count(rest, key::outcome(0, 1)) == 1);
  CHECK(std::ranges::count(rest, key::outcome(1, 1)) == 0);
}

TEST_CASE("a latecomer learns why the others gave up") {
  Job job(3, 1);
  job.join(1, join_of(1, 4));
  job.post(0, Leave{});
  job.post(1, Leave{});
  CHECK_FALSE(job.coordinator.deserted());
  job.join(2, join_of(2, 3));
  const auto first_broadcast = job.read<Admission>(key::admission("2"))->next_broadcast;
  CHECK(text::contains(job.read<JobAborted>(key::broadcast(first_broadcast))->why,
                       "num_machines is 3"));
}

TEST_CASE("on arrival, claims hold only if they are all different") {
  const auto numbers = [](int first, int second, int third) {
    const auto requesting = [](int index) {
      Join message = join_of(index, 3);
      message.c10d = true;
      return message;
    };
    Job job(requesting(first));
    job.join(1, requesting(second));
    job.join(2, requesting(third));
    return std::vector{job.assignment(0).index, job.assignment(1).index, job.assignment(2).index,
                       job.assignment(0).master_port};
  };
  CHECK(numbers(2, 0, 1) == std::vector{2, 0, 1, 1001});
  CHECK(numbers(2, 0, 0) == std::vector{0, 1, 2, 1000});
}

TEST_CASE("rank 0 is reached at its own address where another machine hosts the store") {
  CHECK(assign_ranks({join_of(0, 2), join_of(1, 2)}, join_of(0, 2), 0)[1].master_addr ==
        "10.0.0.1");
  CHECK(assign_ranks({join_of(0, 2), join_of(1, 2)}, join_of(1, 2), 1)[1].master_addr ==
        "10.0.1.0");
}

TEST_CASE("what comes from the store is checked, bounded and stripped") {
  for (const char* junk : {"", "null", "{}", "[]", R"({"type":"unknown","body":{"from":""}})",
                           R"({"type":"leave","body":{"code":1,"why":"x"}})",
                           R"({"type":"leave","body":{"from":"","code":256,"why":"x"}})",
                           R"({"type":"leave","body":{"from":"","code":1,"why":2}})"}) {
    CHECK_FALSE(from_store(junk));
  }
  CHECK_FALSE(from_store(std::string(1 << 20, '[') + std::string(1 << 20, ']')));
  CHECK(from_store(R"({"type":"leave","body":{"from":"","code":1,"why":"x"}})"));
  CHECK_FALSE(from_store(to_store({Assignment{{.master_addr = "$(reboot)"}}})));
  CHECK(from_store_as<Leave>(to_store({Leave{1, "a\x1b]0;title\x07\x1b[2Jb\r"}}))->why == "ab");
  CHECK(from_store_as<Leave>(to_store({Leave{1, std::string(1 << 20, 'x')}}))->why.size() == 4096);
}

}  // namespace
}  // namespace accel::rendezvous
