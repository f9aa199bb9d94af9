#include "supervise/saves/sleeps.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <limits>
#include <optional>

#include <fmt/format.h>

#include "base/os/fd.hpp"
#include "base/process_tree.hpp"
#include "base/text.hpp"

namespace accel::supervise {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

double seconds_in(const timespec& time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

/// Returns a lower bound on the seconds until a sleep ends. `address` points to the sleep's
/// timespec in the process's memory. With a `clock`, the timespec is an absolute time. Otherwise it
/// is a duration with an unknown start, so the sleep is assumed to be as old as the process.
double time_left(pid_t pid, std::uint64_t address, std::optional<clockid_t> clock = {}) {
  if (address == 0) return kNever;
  const Fd memory(open(fmt::format("/proc/{}/mem", pid).c_str(), O_RDONLY | O_CLOEXEC));
  timespec timeout{}, current{};
  if (pread(memory.get(), &timeout, sizeof timeout, static_cast<off_t>(address)) < 0) return 0;
  if (!clock) return seconds_in(timeout) - age_of(pid);
  return clock_gettime(*clock, &current) == 0 ? seconds_in(timeout) - seconds_in(current) : 0;
}

bool is_epoll(std::uint64_t call) {
#ifdef SYS_epoll_wait
  if (call == SYS_epoll_wait) return true;
#endif
  return call == SYS_epoll_pwait;
}

/// Returns the seconds until a blocked thread wakes up by its own timeout: kNever if it has no
/// timeout, and 0 if the kernel does not show what the thread waits for.
double time_to_wake(pid_t pid, pid_t thread) {
  // This file holds the current system call's number and arguments, or the word "running".
  const text::Strings words = text::split(
      read_file(fmt::format("/proc/{}/task/{}/syscall", pid, thread)).value_or(""), " ");
  std::array<std::uint64_t, 6> call{};
  if (words.size() < call.size() || process_state(thread) == 'D') return 0;
  for (std::size_t i = 0; i < call.size(); ++i)
    call.at(i) = std::strtoull(words[i].c_str(), nullptr, 0);

  if (call[0] == SYS_restart_syscall) return 0;  // A sleep that a signal has interrupted.
  if (call[0] == SYS_nanosleep) return time_left(pid, call[1]);
  if (call[0] == SYS_pselect6) return time_left(pid, call[5]);
  if (call[0] == SYS_clock_nanosleep) {
    return call[2] & TIMER_ABSTIME ? time_left(pid, call[3], static_cast<clockid_t>(call[1]))
                                   : time_left(pid, call[3]);
  }
  // Idle threads in a library's pool, or threads that poll a queue, also wait with timeouts. So the
  // waits below count as a pause in real work only on the main thread.
  if (thread != pid) return kNever;
  if (call[0] == SYS_futex && (call[2] & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET) {
    return time_left(pid, call[4],
                     call[2] & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC);
  }
  const auto milliseconds = static_cast<int>(call[4]);
  return is_epoll(call[0]) && milliseconds >= 0 ? milliseconds / 1e3 - age_of(pid) : kNever;
}

}  // namespace

bool runs_within(pid_t pid, double seconds) {
  return std::ranges::any_of(threads_of(pid), [=](pid_t thread) {
    const char state = process_state(thread);
    return state != 'Z' && !is_stopped(state) && time_to_wake(pid, thread) <= seconds;
  });
}

}  // namespace accel::supervise
