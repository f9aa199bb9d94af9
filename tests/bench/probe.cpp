// The benchmarks' worker where the launcher is what is measured. It starts in a millisecond.

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string_view>

#include "timing.hpp"

namespace {

constexpr const char* kUsage = R"(usage: bench-probe MODE
  spawn COUNT PROGRAM               start COUNT copies and wait: the least that a launcher can do
  stamp                             print the time
  idle                              print the pid and the descriptor limit, then sleep
  lines COUNT                       print lines of 212 bytes
  fault RANK MS exit|raise NUMBER   that rank fails after MS; the others sleep
  chatter BYTES MODE...             print BYTES, and then do as MODE says
)";

/// Sleepers end by themselves, should a launcher lose them.
constexpr unsigned kSleepSeconds = 120;

int variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoi(value) : 0;
}

int spawn(int count, char** program) {
  for (int i = 0; i < count; ++i) {
    pid_t pid = 0;
    if (posix_spawn(&pid, program[0], nullptr, nullptr, program, environ) != 0) return 1;
  }
  while (wait(nullptr) > 0) continue;
  return 0;
}

int idle() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  std::printf("{\"pid\": %d, \"descriptor_limit\": %lu}\n", getpid(), limit.rlim_cur);
  std::fflush(stdout);
  return sleep(kSleepSeconds);
}

int lines(int count) {
  const std::string line = std::string(211, 'x') + '\n';
  for (int i = 0; i < count; ++i) std::fwrite(line.data(), 1, line.size(), stdout);
  return 0;
}

int fault(int victim, int delay_ms, std::string_view action, int number) {
  for (int fd = STDERR_FILENO + 1; fd < 256; ++fd) {
    if (fcntl(fd, F_GETFD) >= 0) std::fprintf(stderr, "descriptor %d was leaked\n", fd);
  }
  // Every third rank has a child in a session of its own, which no signal to a group reaches.
  const int rank = variable("RANK");
  if (rank % 3 == 0 && fork() == 0) {
    setsid();
    return sleep(kSleepSeconds);
  }
  if (rank != victim) return sleep(kSleepSeconds);
  usleep(1000 * delay_ms);
  bench::stamp(variable("WORLD_SIZE"));
  return action == "exit" ? number : std::raise(number);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 3 && std::string_view(argv[1]) == "chatter") {
    lines(std::stoi(argv[2]) / 212);
    std::fflush(stdout);
    argc -= 2;
    argv += 2;
  }
  const auto is = [&](std::string_view mode, int words) {
    return argc == words + 2 && argv[1] == mode;
  };
  if (is("spawn", 2)) return spawn(std::stoi(argv[2]), argv + 3);
  if (is("idle", 0)) return idle();
  if (is("lines", 1)) return lines(std::stoi(argv[2]));
  if (is("fault", 4))
    return fault(std::stoi(argv[2]), std::stoi(argv[3]), argv[4], std::stoi(argv[5]));
  if (is("stamp", 0)) {
    bench::stamp(variable("WORLD_SIZE"));
    return 0;
  }
  std::fputs(kUsage, stderr);
  return 2;
}
