#include "process/activity.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include "process/stack.hpp"

namespace accel::detail {
namespace {

struct KeptShape {
  const char* type;
  std::size_t dimensions;
  std::array<std::int64_t, 8> sizes;
};

struct Entry {
  std::int64_t number;
  std::string_view kind;
  pid_t caller;
  Phase::Kind phase;
  std::size_t tensors;
  std::array<KeptShape, kMaxShapes> shapes;
};

std::atomic<std::uint64_t> progress = 0;

std::mutex mutex;
std::int64_t entered = 0;
/// The collectives in progress, outermost first. They nest when a program's hook or callback calls
/// a collective from within another.
std::array<Entry, 4> entries;
std::size_t depth = 0;
/// The stack of the thread that is connecting to the other ranks, recorded by `note_join` in
/// advance. c10d waits there in polls and sleeps, which a signal sent to capture the stack would
/// cut short.
Addresses join_memory;
std::span<void*> join_stack;

// The thread in observer/observer.cpp may hold `mutex` when the program forks. The child has no
// such thread to unlock it, so the child gets a new mutex.
[[maybe_unused]] const int kUnlockInChild =
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&mutex); });

Entry& innermost() { return entries[std::clamp<std::size_t>(depth, 1, entries.size()) - 1]; }

Entry& push(std::int64_t number, std::string_view kind) {
  thread_local const pid_t this_thread = syscall(SYS_gettid);
  ++depth;
  Entry& entry = innermost();
  entry.number = number;
  entry.kind = kind;
  entry.caller = this_thread;
  entry.phase = Phase::exchanging;
  entry.tensors = 0;
  return entry;
}

Phase::Kind exchange_phase(Phase::Kind kind) {
  const std::scoped_lock lock(mutex);
  return std::exchange(innermost().phase, kind);
}

std::string describe(std::span<const KeptShape> shapes) {
  std::string text;
  for (const auto& [type, dimensions, sizes] : shapes) {
    text += (text.empty() ? "" : ", ") + std::string(type) + "[";
    for (std::size_t i = 0; i < std::min(dimensions, sizes.size()); ++i) {
      text += (i == 0 ? "" : ", ") + std::to_string(sizes[i]);
    }
    text += dimensions > sizes.size() ? ", ...]" : "]";
  }
  return text;
}

}  // namespace

void note_enter(std::string_view kind, std::span<const Shape> shapes) {
  const std::scoped_lock lock(mutex);
  Entry& entry = push(++entered, kind);
  for (const auto& [type, sizes] : shapes.first(std::min(shapes.size(), kMaxShapes))) {
    KeptShape& kept = entry.shapes[entry.tensors++];
    kept.type = type;
    kept.dimensions = sizes.size();
    std::copy_n(sizes.begin(), std::min(sizes.size(), kept.sizes.size()), kept.sizes.begin());
  }
}

void note_join() {
  const std::scoped_lock lock(mutex);
  push(0, "join");
  join_stack = stack_from(__builtin_return_address(0), join_memory);
}

void note_leave() {
  const std::scoped_lock lock(mutex);
  --depth;
  note_progress();
}

void note_progress() { progress.fetch_add(1, std::memory_order_relaxed); }

Phase::Phase(Kind kind) : before_(exchange_phase(kind)) {}

Phase::~Phase() { exchange_phase(before_); }

Activity current_activity() {
  std::unique_lock lock(mutex);
  const Entry entry = innermost();
  Activity activity{.progress = progress, .group = {.entered = entered}, .caller = entry.caller};
  if (depth == 0) return activity;
  if (entry.number == 0) activity.join_stack.assign(join_stack.begin(), join_stack.end());
  lock.unlock();

  if (entry.phase == Phase::exchanging) {
    activity.group.pending = {.number = entry.number,
                              .kind = std::string(entry.kind),
                              .shapes = describe(std::span(entry.shapes).first(entry.tensors))};
  } else if (entry.number == activity.group.entered) {
    --activity.group.entered;
  }
  return activity;
}

}  // namespace accel::detail
