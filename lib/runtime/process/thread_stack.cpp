#include "process/thread_stack.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <map>
#include <thread>

#include "process/stack.hpp"
#include "process/system_call.hpp"
#include "process/task.hpp"

namespace accel::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kPatience = 1s;

/// What the asker shares with one thread's handler, which owns it while `asked` is true.
struct Probe {
  std::atomic<bool> asked = false;
  SystemCall call;
  Addresses memory;
  std::span<void*> stack;
  /// The handler's frame while it finishes an interrupted call, and otherwise 0.
  std::atomic<std::uintptr_t> sleeping_at = 0;
};

void on_request(int, siginfo_t* info, void* interrupted) {
  if (info->si_code != SI_QUEUE || info->si_pid != getpid()) return;
  const int saved_errno = errno;
  Probe& probe = *static_cast<Probe*>(info->si_value.sival_ptr);
  auto& context = *static_cast<ucontext_t*>(interrupted);
  const SystemCall call = probe.call;
  const bool unfinished = was_cut_short(call, context);

  // This handler returns to the C library, and what the signal interrupted comes after that.
  probe.stack = stack_from(__builtin_return_address(0), probe.memory).subspan(1);
  if (unfinished) probe.sleeping_at = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  probe.asked = false;

  if (unfinished) finish_call(call, context);
  probe.sleeping_at = 0;
  errno = saved_errno;
}

/// The frames are compared, since a handler of the program's may have left ours with longjmp.
bool sleeps_in_handler(const Probe& probe, const SystemCall& call) {
  constexpr std::uintptr_t kNear = 1024;
  const std::uintptr_t frame = probe.sleeping_at;
  return frame != 0 && frame - call.stack_pointer < kNear;
}

/// A real-time signal that the program does not handle and the thread does not block; 0 if there is
/// none. Programs count theirs up from SIGRTMIN, and valgrind takes SIGRTMAX.
int claim_signal(pid_t thread) {
  const auto blocked = task_figure(thread, "status", "SigBlk:", 16);
  for (int signal = SIGRTMAX - 1; blocked && signal >= SIGRTMIN; --signal) {
    struct sigaction action{};
    if ((*blocked >> (signal - 1) & 1) || sigaction(signal, nullptr, &action) != 0) continue;
    if (action.sa_handler != SIG_DFL && action.sa_sigaction != on_request) continue;
    action = {};
    action.sa_sigaction = on_request;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    if (sigaction(signal, &action, nullptr) == 0) return signal;
  }
  return 0;
}

/// False if the probe will get no answer.
bool ask(pid_t thread, Probe& probe) {
  const int signal = claim_signal(thread);
  // This is read last, to leave the thread the least time to enter another call.
  const auto call = system_call_of(thread);
  if (!call) return false;
  if (sleeps_in_handler(probe, *call)) return true;
  // sigwait() would hand the signal to the program.
  if (signal == 0 || call->number == SYS_rt_sigtimedwait) return false;

  siginfo_t info{};
  info.si_code = SI_QUEUE;
  info.si_pid = getpid();
  info.si_value.sival_ptr = &probe;
  probe.call = *call;
  probe.asked = true;
  if (syscall(SYS_rt_tgsigqueueinfo, info.si_pid, thread, signal, &info) == 0) return true;
  probe.asked = false;
  return false;
}

}  // namespace

std::vector<void*> stack_of_thread(pid_t thread) {
  // Never freed: a signal may be delivered long after it was given up on.
  static auto& probes = *new std::map<pid_t, Probe>;
  Probe& probe = probes[thread];
  if (!probe.asked && !ask(thread, probe)) return {};
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (probe.asked) {
    if (std::chrono::steady_clock::now() > deadline) return {};
    std::this_thread::sleep_for(1ms);
  }
  return {probe.stack.begin(), probe.stack.end()};
}

}  // namespace accel::detail
