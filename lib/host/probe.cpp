#include "host/probe.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/os/error.hpp"
#include "base/os/process.hpp"
#include "base/text.hpp"

namespace accel::host {
namespace {

// The first byte of an answer.
constexpr char kReturned = '+';
constexpr char kThrew = '-';

}  // namespace

Probe::Probe(double timeout, const std::function<std::string()>& ask)
    : timeout_(timeout), pid_(fork()), fork_error_(errno) {
  if (pid_ != 0) {
    pipe_.write.close();
    return;
  }
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Whoever reads accel's output must not wait for a stuck probe to close these.
  const Fd nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
  dup2(nowhere.get(), STDOUT_FILENO);
  dup2(nowhere.get(), STDERR_FILENO);
  try {
    write_all(pipe_.write.get(), kReturned + ask());
  } catch (const std::exception& error) {
    write_all(pipe_.write.get(), kThrew + std::string(error.what()));
  }
  _exit(0);
}

std::string Probe::answer() const {
  if (pid_ < 0) throw Error("cannot start a process: " + errno_text(fork_error_));
  std::string said;
  std::array<char, 16384> block;
  pollfd readable{.fd = pipe_.read.get(), .events = POLLIN};
  ssize_t got = -1;
  do {
    // What is already there is taken even after the deadline.
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - started_;
    const int left = std::clamp<double>(1000 * (timeout_ - spent.count()), 0, INT32_MAX);
    got = poll(&readable, 1, left) > 0 ? read(readable.fd, block.data(), block.size()) : -1;
    if (got > 0) said.append(block.data(), got);
  } while (got > 0);
  kill(-pid_, SIGKILL);
  // A late child is not waited for, as it may be stuck in the kernel.
  if (got < 0) throw Error("no answer within " + text::duration(timeout_));

  int status = 0;
  waitpid(pid_, &status, 0);
  const ExitStatus ending = ExitStatus::from_wait(status);
  if (said.empty() || !ending.ok()) throw Error("the probe " + ending.describe());
  if (said[0] == kThrew) throw Error(said.substr(1));
  return said.substr(1);
}

}  // namespace accel::host
