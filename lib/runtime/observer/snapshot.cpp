#include "observer/snapshot.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "observer/thread_stack.hpp"
#include "process/activity.hpp"
#include "process/stack.hpp"

namespace accel::detail {
namespace {

using namespace std::chrono_literals;

// exit() destroys the caches of cpptrace, which the observer thread (observer.cpp) may be using to
// turn a stack's addresses into names. So at exit, `stop_reading_symbols` sets this flag to prevent
// new lookups, and waits for the current one.
std::atomic<bool> exiting = false;
/// The pid of this process while it looks up a stack's symbols, or else 0. With a plain flag, a
/// child forked during a lookup would wait at exit for a thread that only its parent has.
std::atomic<pid_t> reading_process = 0;

void stop_reading_symbols() {
  exiting = true;
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  while (reading_process == getpid() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(1ms);
  }
}

struct StopsReading {
  ~StopsReading() { stop_reading_symbols(); }
};

struct Reading {
  Reading() { reading_process = getpid(); }
  ~Reading() { reading_process = 0; }
};

protocol::Stack read_frames(std::span<void* const> addresses) {
  const Reading reading;
  return exiting ? protocol::Stack() : frames_of(addresses);
}

/// Appends the thread to `threads`, and returns its stack, which is empty if none could be taken.
protocol::Stack add_thread(std::vector<protocol::Thread>& threads, const std::string& name,
                           pid_t thread, const Activity& activity) {
  const bool joins = thread == activity.caller && !activity.join_stack.empty();
  const ThreadStack taken = joins ? ThreadStack{activity.join_stack} : stack_of_thread(thread);
  protocol::Stack stack = read_frames(taken.addresses);
  threads.push_back({name, stack});
  if (!taken.system_call.empty()) {
    // Report the blocking system call as an extra pseudo-thread, which `accel stacks` prints. The
    // real thread's stack must stay empty, so that `accel launch` still gets it with SIGABRT if it
    // ends the job as hung.
    threads.push_back({name + " (no stack can be taken safely)",
                       {{.file = "blocked", .function = taken.system_call}}});
  }
  return stack;
}

}  // namespace

void prepare_snapshots() {
  prepare_backtrace();
  std::atexit(stop_reading_symbols);
  // cpptrace creates its caches after this atexit call, so exit() destroys them before that handler
  // runs. The exiting thread's thread-locals are destroyed earlier still, so give the main thread
  // one whose destructor also waits for any symbol lookup.
  if (syscall(SYS_gettid) == getpid()) {
    thread_local const StopsReading at_exit;
  }
}

protocol::Snapshot take_snapshot() {
  const Activity before = current_activity();
  protocol::Snapshot snapshot;
  protocol::Stack callers = add_thread(snapshot.threads, "main", getpid(), before);
  if (before.caller != 0 && before.caller != getpid()) {
    callers = add_thread(snapshot.threads, "collectives", before.caller, before);
  }
  // Reading symbols takes time. The stack belongs to the pending collective only if the rank is
  // still in the same collective as before.
  Activity after = current_activity();
  if (before.waiting() && after.waiting() &&
      before.group.pending.number == after.group.pending.number) {
    after.group.pending.stack = std::move(callers);
  }
  snapshot.groups.push_back(std::move(after.group));
  return snapshot;
}

}  // namespace accel::detail
