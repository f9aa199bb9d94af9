#include "observer/blocking_call.hpp"

#include <linux/futex.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <sstream>

#include "base/os/fd.hpp"

namespace accel::detail {
namespace {

bool is_pipe_or_terminal(int descriptor) {
  struct stat file{};
  return fstat(descriptor, &file) == 0 && (S_ISFIFO(file.st_mode) || isatty(descriptor));
}

}  // namespace

std::optional<BlockingCall> BlockingCall::of(pid_t thread) {
  const auto text = read_file("/proc/self/task/" + std::to_string(thread) + "/syscall");
  if (!text) return std::nullopt;
  BlockingCall call;
  // "-1" means that the thread is blocked outside any system call, as in a page fault.
  if (text->starts_with("running") || text->starts_with("-1")) return call;
  std::istringstream fields(*text);
  fields.imbue(std::locale::classic());
  fields >> call.number >> std::hex;
  for (auto& argument : call.arguments) fields >> argument;
  return fields ? std::optional(call) : std::nullopt;
}

bool BlockingCall::survives_signal(bool in_collective) const {
  switch (number) {
    case SYS_flock:
    case SYS_wait4:
    case SYS_waitid: return true;
    // After a signal handler, a read from a pipe or a terminal restarts. A read from a socket with
    // a timeout fails with EINTR instead, so other reads count as unsafe to interrupt.
    case SYS_read: return is_pipe_or_terminal(static_cast<int>(arguments[0]));
    case SYS_futex: {
      // The kernel restarts only a wait without a timeout; sem_timedwait would return EINTR.
      // The exception is the runtime's own wait in shm/barrier.cpp, which retries by itself. Unlike
      // the C library's waits with a timeout, it is a plain FUTEX_WAIT with no flags.
      const bool has_timeout = arguments[3] != 0;
      return !has_timeout || (in_collective && arguments[1] == FUTEX_WAIT);
    }
    default: return false;
  }
}

std::string BlockingCall::name() const {
  switch (number) {
#ifdef __x86_64__
    case SYS_epoll_wait: return "epoll_wait";
    case SYS_pause: return "pause";
    case SYS_poll: return "poll";
    case SYS_select: return "select";
#endif
    case SYS_clock_nanosleep: return "clock_nanosleep";
    case SYS_connect: return "connect";
    case SYS_epoll_pwait: return "epoll_pwait";
    case SYS_fsync: return "fsync";
    case SYS_futex: return "futex";
    case SYS_ioctl: return "ioctl";
    case SYS_nanosleep: return "nanosleep";
    case SYS_openat: return "openat";
    case SYS_ppoll: return "ppoll";
    case SYS_pselect6: return "pselect";
    case SYS_read: return "read";
    case SYS_recvfrom: return "recvfrom";
    case SYS_write: return "write";
    default: return "system call " + std::to_string(number);
  }
}

}  // namespace accel::detail
