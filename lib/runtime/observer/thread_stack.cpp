#include "observer/thread_stack.hpp"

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

#include "observer/blocking_call.hpp"
#include "observer/task.hpp"
#include "process/activity.hpp"
#include "process/stack.hpp"

namespace accel::detail {
namespace {

using namespace std::chrono_literals;

/// How long `stack_of_thread` waits for a thread to record its stack in the signal handler.
constexpr auto kTimeout = 1s;

/// A request for one thread's stack. `stack_of_thread` sets `asked`, and the signal handler, which
/// runs on that thread, fills in the stack.
struct Probe {
  std::atomic<bool> asked = false;  ///< True until the handler has filled in `stack`.
  Addresses memory;
  std::span<void*> stack;
};

void on_request(int, siginfo_t* info, void*) {
  const bool from_observer = info->si_code == SI_QUEUE && info->si_pid == getpid();
  if (!from_observer && info->si_code != SI_TIMER) return;
  Probe& probe = *static_cast<Probe*>(info->si_value.sival_ptr);
  if (!probe.asked) return;
  const int saved_errno = errno;
  // Skip the first frame, which is the C library's signal trampoline.
  probe.stack = stack_from(__builtin_return_address(0), probe.memory).subspan(1);
  probe.asked = false;
  errno = saved_errno;
}

/// Installs the handler for a real-time signal that the program does not handle and the thread does
/// not block, and returns that signal, or 0 if there is none. The search goes downwards, because
/// programs count their signals up from SIGRTMIN. It skips SIGRTMAX, which valgrind uses.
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

/// Signals a thread from a timer on the thread's CPU clock, which fires only while the thread runs.
/// A signal sent directly to a running thread could arrive just after it has begun to sleep.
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

bool signal_now(pid_t thread, int signal, Probe& probe) {
  siginfo_t info{};
  info.si_code = SI_QUEUE;
  info.si_pid = getpid();
  info.si_value.sival_ptr = &probe;
  return syscall(SYS_rt_tgsigqueueinfo, info.si_pid, thread, signal, &info) == 0;
}

}  // namespace

ThreadStack stack_of_thread(pid_t thread) {
  // The probes are never freed, because a signal may be delivered long after the timeout.
  static auto& probes = *new std::map<pid_t, Probe>;
  Probe& probe = probes[thread];
  const int signal = claim_signal(thread);
  const auto deadline = std::chrono::steady_clock::now() + kTimeout;
  std::optional<SignalWhenRunning> timer;
  BlockingCall previous;
  bool signalled = false;

  probe.asked = true;
  for (; std::chrono::steady_clock::now() < deadline; std::this_thread::sleep_for(1ms)) {
    const Activity activity = current_activity();
    const auto call = BlockingCall::of(thread);
    if (!probe.asked) return {.addresses = {probe.stack.begin(), probe.stack.end()}};
    if (signalled) continue;
    if (!call) return {};

    // Signal a blocked thread only if two polls in a row find it in the same system call. A short
    // call may be over before the signal arrives, which would then interrupt the thread's next
    // call.
    const bool lasts = std::exchange(previous, *call) == *call;
    if (call->number == BlockingCall::kNone) {
      if (signal == 0) return {};
      if (!timer) timer.emplace(thread, signal, probe);
    } else if (!lasts) {
      timer.reset();
    } else if (signal != 0 &&
               call->survives_signal(activity.waiting() && activity.caller == thread)) {
      signalled = signal_now(thread, signal, probe);
    } else {
      return {.system_call = call->name()};
    }
  }
  return {};
}

}  // namespace accel::detail
