#include "process/snapshot.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "process/activity.hpp"
#include "process/stack.hpp"
#include "process/thread_stack.hpp"

namespace accel::detail {
namespace {

using namespace std::chrono_literals;

// exit() destroys cpptrace's caches, so it waits for a reading of symbols and forbids the next.
std::atomic<bool> exiting = false;
/// A pid and not a flag, so that a forked child does not wait for its parent's observer.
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

protocol::Stack frames_of_thread(pid_t thread) {
  const Reading reading;
  return exiting ? protocol::Stack() : frames_of(stack_of_thread(thread));
}

}  // namespace

void prepare_snapshots() {
  prepare_backtrace();
  std::atexit(stop_reading_symbols);
  // The caches are made later, and so destroyed before that. But thread-locals go first of all.
  if (syscall(SYS_gettid) == getpid()) {
    thread_local const StopsReading at_exit;
  }
}

protocol::Snapshot take_snapshot() {
  const Activity before = current_activity();
  protocol::Snapshot snapshot{.threads = {{"main", frames_of_thread(getpid())}}};
  protocol::Stack callers = snapshot.threads[0].stack;
  if (before.caller != 0 && before.caller != getpid()) {
    callers = frames_of_thread(before.caller);
    if (!callers.empty()) snapshot.threads.push_back({"collectives", callers});
  }
  // Reading symbols takes time. If the rank went on meanwhile, the stack is not its collective's.
  Activity after = current_activity();
  if (before.waiting() && after.waiting() &&
      before.group.pending.number == after.group.pending.number) {
    after.group.pending.stack = std::move(callers);
  }
  snapshot.groups.push_back(std::move(after.group));
  return snapshot;
}

}  // namespace accel::detail
