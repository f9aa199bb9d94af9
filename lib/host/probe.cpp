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

// The first byte that the child writes says whether a result or an error message follows.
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
  // Give up stdout and stderr, so that a program that reads accel's output does not wait for a
  // stuck child to close them.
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
  std::string printed;
  std::array<char, 16384> block;
  pollfd readable{.fd = pipe_.read.get(), .events = POLLIN};
  ssize_t got = -1;
  do {
    // After the deadline, poll does not wait, but output that has already arrived is still read.
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - started_;
    const int left = std::clamp<double>(1000 * (timeout_ - spent.count()), 0, INT32_MAX);
    got = poll(&readable, 1, left) > 0 ? read(readable.fd, block.data(), block.size()) : -1;
    if (got > 0) printed.append(block.data(), got);
  } while (got > 0);
  kill(-pid_, SIGKILL);
  // Do not wait for a child that missed the deadline: it may be stuck in the kernel.
  if (got < 0) throw Error("no answer within " + text::duration(timeout_));

  int status = 0;
  waitpid(pid_, &status, 0);
  const ExitStatus exit_status = ExitStatus::from_wait(status);
  if (printed.empty() || !exit_status.ok()) throw Error("the probe " + exit_status.describe());
  if (printed[0] == kThrew) throw Error(printed.substr(1));
  return printed.substr(1);
}

}  // namespace accel::host
