// Tests the all-reduce with threads as ranks, so that ThreadSanitizer can check its
// synchronisation.

#include <algorithm>
#include <functional>
#include <latch>
#include <random>
#include <thread>

#include "shm/group.hpp"
#include "support/catch.hpp"

using namespace accel::shm;
using namespace std::chrono_literals;

namespace {

constexpr auto kTimeout = 120s;

using Rank = std::function<void(int rank, std::unique_ptr<Group>& group)>;

/// Runs `body` on a thread for each rank, and returns the error that each rank threw. Each Group
/// lives until all ranks are done, unless its rank destroys it.
std::vector<std::string> run_ranks(int ranks, const Rank& body) {
  const auto segment = std::make_shared<accel::SharedMemory>(Group::bytes(ranks));
  std::vector<std::unique_ptr<Group>> groups(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    groups[rank] = std::make_unique<Group>(segment, rank, ranks);
  std::vector<std::string> errors(ranks);
  std::vector<std::thread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] =
        std::thread([&, rank] { errors[rank] = error_of([&] { body(rank, groups[rank]); }); });
  }
  for (auto& thread : threads) thread.join();
  return errors;
}

/// All-reduces `count` numbers, and throws if a sum is wrong. The expected sums depend on the call
/// and the index, so stale or misplaced data is noticed.
void sum_and_check(Group& group, int rank, int ranks, std::size_t count, int call = 0,
                   std::chrono::milliseconds timeout = kTimeout) {
  std::vector<std::int64_t> data(count);
  for (std::size_t i = 0; i < count; ++i) data[i] = (rank + 1) * (i + call);
  group.all_reduce(data.data(), {count, Type::int64, Op::sum}, timeout);
  for (std::size_t i = 0; i < count; ++i) {
    const std::int64_t expected = ranks * (ranks + 1) / 2 * (i + call);
    if (data[i] != expected) throw std::runtime_error("wrong sum at " + std::to_string(i));
  }
}

}  // namespace

TEST_CASE("calls of all sizes follow one another while ranks run ahead and fall asleep") {
  for (int ranks = 1; ranks <= 5; ++ranks) {
    const auto errors = run_ranks(ranks, [&](int rank, auto& group) {
      std::mt19937 sizes(ranks), delays(100 + rank);
      for (int call = 0; call < 150; ++call) {
        const std::size_t limit = std::size_t{1} << sizes() % 18;
        const std::size_t count = sizes() % limit;
        if (delays() % 16 == 0) std::this_thread::sleep_for(1ms);
        sum_and_check(*group, rank, ranks, count, call);
      }
    });
    CHECK(errors == std::vector<std::string>(ranks));
  }
}

TEST_CASE("more ranks than a piece has cache lines") {
  constexpr int kRanks = 70;
  const auto errors = run_ranks(kRanks, [&](int rank, auto& group) {
    for (const std::size_t count : {1, 200, 31'000}) sum_and_check(*group, rank, kRanks, count);
  });
  CHECK(errors == std::vector<std::string>(kRanks));
}

TEST_CASE("the segment fits a container for any number of ranks") {
  for (int ranks = 1; ranks <= Group::kMaxRanks; ++ranks) REQUIRE(Group::bytes(ranks) < 33 << 20);
}

TEST_CASE("calls that differ fail on every rank, and the group goes on") {
  const Call usual{3, Type::float32, Op::sum};
  for (const Call odd : {Call{0, Type::float32, Op::sum}, Call{500'000, Type::float32, Op::sum},
                         Call{3, Type::int32, Op::sum}, Call{3, Type::float32, Op::max}}) {
    std::vector<std::string> refusals(3);
    const auto errors = run_ranks(3, [&](int rank, auto& group) {
      const Call call = rank == 2 ? odd : usual;
      std::vector<float> data(call.count, 1);
      refusals[rank] = error_of([&] { group->all_reduce(data.data(), call, kTimeout); });
      if (data != std::vector<float>(call.count, 1)) throw std::runtime_error("data changed");
      sum_and_check(*group, rank, 3, 10);
    });
    CHECK(errors == std::vector<std::string>(3));
    CHECK_CONTAINS(refusals[0], "rank 0 asks for the sum of 3 float32, and rank 2 for the ");
    CHECK_CONTAINS(refusals[1], "and rank 2 for");
    CHECK_CONTAINS(refusals[2], "and rank 0 for the sum of 3 float32");
  }
}

TEST_CASE("all name the rank that left first, not those that followed it") {
  const auto errors = run_ranks(4, [&](int rank, auto& group) {
    const auto mine = std::move(group);
    sum_and_check(*mine, rank, 4, 10);
    if (rank == 2) return;
    if (rank == 3) std::this_thread::sleep_for(100ms);
    sum_and_check(*mine, rank, 4, 10);
  });
  CHECK(errors[2].empty());
  for (const int rank : {0, 1, 3}) CHECK_CONTAINS(errors[rank], "lost its connection to rank 2");
}

TEST_CASE("a deadline names the late rank, and releases the others") {
  std::latch given_up(2);
  const auto errors = run_ranks(3, [&](int rank, auto& group) {
    if (rank == 0) given_up.wait();
    const auto timeout = rank == 1 ? 50ms : kTimeout;
    const auto error = error_of([&] { sum_and_check(*group, rank, 3, 10, 0, timeout); });
    if (rank != 0) given_up.count_down();
    throw std::runtime_error(error);
  });
  CHECK_CONTAINS(errors[1], "rank 1 timed out waiting for rank 0");
  CHECK_CONTAINS(errors[2], "lost its connection to rank 1, which timed out waiting for rank 0");
  CHECK_CONTAINS(errors[0], "lost its connection to rank 1, which timed out waiting for rank 0");
}
