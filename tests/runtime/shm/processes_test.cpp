// Tests the handshake and the detection of dead ranks, using real processes as ranks.

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <functional>

#include "shm/handshake.hpp"
#include "support/catch.hpp"

using accel::checked;
using namespace accel::shm;
using namespace std::chrono_literals;

namespace {

constexpr int kRanks = 3;
constexpr auto kTimeout = 120s;

/// Memory that the test shares with the ranks that it forks.
struct Table {
  pthread_barrier_t barrier;
  Token token;
  std::atomic<bool> votes[kRanks];
  char answers[kRanks][256];
};

class TablePeers final : public Peers {
 public:
  TablePeers(Table& table, int own_rank) : rank(own_rank), table_(table) {}

  Token broadcast_from_first(Token token) override {
    if (rank == 0) table_.token = token;
    pthread_barrier_wait(&table_.barrier);
    token = table_.token;
    token[0] ^= on_another_host;  // On another host, nothing listens on rank 0's socket name.
    return token;
  }

  bool all_agree(bool vote) override {
    table_.votes[rank] = vote;
    pthread_barrier_wait(&table_.barrier);
    for (const auto& other : table_.votes) vote = vote && other;
    pthread_barrier_wait(&table_.barrier);
    return vote;
  }

  Outcome join(bool wanted = true) { return handshake(*this, {rank, kRanks, wanted, kTimeout}); }

  int rank;
  bool on_another_host = false;

 private:
  Table& table_;
};

using Answers = std::vector<std::string>;

/// Runs `body` in a process for each rank, and returns what each rank returned or threw. No process
/// is reaped until all have ended, so a dead rank is a zombie, whose pid still exists.
Answers run_ranks(const std::function<std::string(TablePeers&)>& body) {
  void* memory =
      mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  Table& table = *new (memory) Table{};
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&table.barrier, &shared, kRanks);

  pid_t pids[kRanks];
  for (int rank = 0; rank < kRanks; ++rank) {
    pids[rank] = checked(fork(), "fork");
    if (pids[rank] > 0) continue;
    alarm(kTimeout.count());
    TablePeers peers(table, rank);
    std::string answer;
    const std::string error = error_of([&] { answer = body(peers); });
    (answer + error).copy(table.answers[rank], sizeof table.answers[rank] - 1);
    _exit(0);
  }
  siginfo_t ending{};
  for (const pid_t pid : pids) waitid(P_PID, pid, &ending, WEXITED | WNOWAIT);
  for (const pid_t pid : pids) waitpid(pid, nullptr, 0);
  Answers answers(std::begin(table.answers), std::end(table.answers));
  munmap(memory, sizeof(Table));
  return answers;
}

std::string sum_of_ranks(Group& group, int rank) {
  std::vector<std::int32_t> data(200'000, rank);
  group.all_reduce(data.data(), {data.size(), Type::int32, Op::sum}, kTimeout);
  return std::to_string(data.back());
}

std::string describe(const Outcome& outcome) {
  return outcome.group ? "shared"
                       : "apart" + (outcome.problem.empty() ? "" : ": " + outcome.problem);
}

std::vector<std::filesystem::path> open_segments() {
  std::vector<std::filesystem::path> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    if (read_symlink(entry).string().find("accel-shm") != std::string::npos) found.push_back(entry);
  }
  return found;
}

}  // namespace

TEST_CASE("ranks on one host come to share memory") {
  const auto answers =
      run_ranks([](auto& peers) { return sum_of_ranks(*peers.join().group, peers.rank); });
  CHECK(answers == Answers{"3", "3", "3"});
}

TEST_CASE("the memory is the user's alone, has no name to leave behind, and goes with the group") {
  const auto answers = run_ranks([](auto& peers) -> std::string {
    Outcome outcome = peers.join();
    struct stat status{};
    checked(stat(open_segments().at(0).c_str(), &status), "stat");
    if ((status.st_mode & 0777) != 0600) return "others may open it";
    if (status.st_nlink != 0) return "it has a name";
    outcome.group.reset();
    return open_segments().empty() ? "fine" : "still open";
  });
  CHECK(answers == Answers(kRanks, "fine"));
}

TEST_CASE("one rank that declines, or is on another host, takes all back to Gloo in silence") {
  for (int odd = 0; odd < kRanks; ++odd) {
    CHECK(run_ranks([&](auto& peers) { return describe(peers.join(peers.rank != odd)); }) ==
          Answers(kRanks, "apart"));
  }
  CHECK(run_ranks([](auto& peers) {
          peers.on_another_host = peers.rank == 2;
          return describe(peers.join());
        }) == Answers(kRanks, "apart"));
}

TEST_CASE("memory that cannot be made takes all back to Gloo") {
  const auto answers = run_ranks([](auto& peers) {
    const rlimit small{4096, 4096};
    setrlimit(RLIMIT_FSIZE, &small);
    return describe(peers.join());
  });
  CHECK_CONTAINS(answers[0], "apart: the limit on file sizes");
  CHECK(answers[1] == "apart: no memory came from rank 0");
  CHECK(answers[2] == answers[1]);
}

TEST_CASE("a rank that runs out of descriptors at any step takes all back to Gloo") {
  for (const int poor : {0, 1}) {
    for (const int spare : {0, 1, 2}) {
      const auto answers = run_ranks([&](auto& peers) {
        if (peers.rank == poor) {
          const rlimit few{64, 64};
          setrlimit(RLIMIT_NOFILE, &few);
          std::vector<int> taken;
          for (int fd = 0; (fd = dup(STDERR_FILENO)) >= 0;) taken.push_back(fd);
          for (const int fd : std::span(taken).last(spare)) close(fd);
        }
        return describe(peers.join());
      });
      for (const auto& answer : answers) CHECK_CONTAINS(answer, "apart");
      CHECK_CONTAINS(answers[poor], "apart: ");
    }
  }
}

TEST_CASE("a rank is seen to be dead although a child that it forked lives") {
  int alive[2];
  checked(pipe(alive), "pipe");
  const auto answers = run_ranks([&](auto& peers) -> std::string {
    const Outcome outcome = peers.join();
    if (peers.rank != 1) return sum_of_ranks(*outcome.group, peers.rank);
    close(alive[1]);
    char byte = 0;
    _exit(fork() == 0 ? read(alive[0], &byte, 1) : 0);
  });
  close(alive[0]);
  close(alive[1]);
  CHECK_CONTAINS(answers[0], "lost its connection to rank 1, which left");
}

TEST_CASE("a rank killed at any moment is named by all the others") {
  for (int trial = 0; trial < 12; ++trial) {
    const int victim = trial % kRanks;
    const auto answers = run_ranks([&](auto& peers) -> std::string {
      const Outcome outcome = peers.join();
      if (peers.rank == victim) {
        signal(SIGALRM, [](int) { raise(SIGKILL); });
        ualarm(1 + 700 * trial, 0);
      }
      while (sum_of_ranks(*outcome.group, peers.rank) == "3") continue;
      return "a wrong sum";
    });
    for (int rank = 0; rank < kRanks; ++rank) {
      if (rank == victim) continue;
      CHECK_CONTAINS(answers[rank], "lost its connection to rank " + std::to_string(victim));
    }
  }
}
