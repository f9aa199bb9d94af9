#include "process/thread_stack.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <ctime>
#include <map>
#include <optional>
#include <thread>
#include <utility>

#include "process/stack.hpp"
#include "process/system_call.hpp"
#include "process/task.hpp"

namespace accel::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto kTimeout = 1s;

/// What the asker shares with one thread's handler.
struct Probe {
  std::atomic<bool> asked = false;      ///< Until `stack` is filled in.
  std::atomic<bool> signalled = false;  ///< While a signal for `call` is on its way.
  SystemCall call;
  Addresses memory;
  std::span<void*> stack;
  /// The handler's frame while it finishes an interrupted call, and otherwise 0.
  std::atomic<std::uintptr_t> sleeping_at = 0;
};

void on_request(int, siginfo_t* info, void* interrupted) {
  const bool direct = info->si_code == SI_QUEUE && info->si_pid == getpid();
  if (!direct && info->si_code != SI_TIMER) return;
  const int saved_errno = errno;
  Probe& probe = *static_cast<Probe*>(info->si_value.sival_ptr);
  auto& context = *static_cast<ucontext_t*>(interrupted);
  const SystemCall call = direct ? probe.call : SystemCall();
  const bool unfinished = direct && was_cut_short(call, context);

  if (unfinished) probe.sleeping_at = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  if (probe.asked) {
    // This handler returns to the C library, and what the signal interrupted comes after that.
    probe.stack = stack_from(__builtin_return_address(0), probe.memory).subspan(1);
    probe.asked = false;
  }
  if (direct) probe.signalled = false;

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
  const auto blocked = read_task_number(thread, "status", "SigBlk:", 16);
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

/// A signal sent to a running thread could arrive just after it has begun to sleep. One from a
/// timer on its CPU clock comes only while it runs.
class SignalWhenRunning {
 public:
  SignalWhenRunning(pid_t thread, int signal, Probe& probe) {
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event._sigev_un._tid = thread;
    event.sigev_signo = signal;
    event.sigev_value.sival_ptr = &probe;
    made_ = timer_create(cpu_clock_of(thread), &event, &timer_) == 0;
    const itimerspec at_once{.it_value = {.tv_nsec = 1}};
    if (made_) timer_settime(timer_, 0, &at_once, nullptr);
  }
  SignalWhenRunning(const SignalWhenRunning&) = delete;
  SignalWhenRunning& operator=(const SignalWhenRunning&) = delete;
  ~SignalWhenRunning() {
    if (made_) timer_delete(timer_);
  }

 private:
  timer_t timer_{};
  bool made_ = false;
};

void signal_sleeper(pid_t thread, int signal, Probe& probe, const SystemCall& call) {
  siginfo_t info{};
  info.si_code = SI_QUEUE;
  info.si_pid = getpid();
  info.si_value.sival_ptr = &probe;
  probe.call = call;
  probe.signalled = true;
  if (syscall(SYS_rt_tgsigqueueinfo, info.si_pid, thread, signal, &info) != 0) {
    probe.signalled = false;
  }
}

/// True once the probe has the thread's stack.
bool ask(pid_t thread, Probe& probe) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeout;
  const int signal = claim_signal(thread);
  std::optional<SignalWhenRunning> timer;
  SystemCall last_seen;
  for (probe.asked = true; std::chrono::steady_clock::now() < deadline;) {
    const auto call = system_call_of(thread);
    if (!probe.asked) return true;
    if (!call) {
      // The thread may be passing through a call that must not be interrupted.
      timer.reset();
      std::this_thread::sleep_for(1ms);
      continue;
    }
    if (sleeps_in_handler(probe, *call)) return true;
    if (signal == 0) return false;
    // A call that is seen only once may be over when the signal comes, and another be cut short.
    const bool lasts = std::exchange(last_seen, *call) == *call;
    if (call->number >= 0) {
      if (lasts && !probe.signalled) signal_sleeper(thread, signal, probe, *call);
      timer.reset();
    } else if (!probe.signalled && !timer && probe.sleeping_at == 0) {
      // Never on top of a handler that is about to sleep: the kernel would forget its deadline.
      timer.emplace(thread, signal, probe);
    }
    std::this_thread::sleep_for(1ms);
  }
  return false;
}

}  // namespace

std::vector<void*> stack_of_thread(pid_t thread) {
  // Never freed: a signal may be delivered long after it was given up on.
  static auto& probes = *new std::map<pid_t, Probe>;
  Probe& probe = probes[thread];
  if (!ask(thread, probe)) return {};
  probe.asked = false;
  return {probe.stack.begin(), probe.stack.end()};
}

}  // namespace accel::detail
