#include "base/file_queue.hpp"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "base/events.hpp"

namespace accel {
namespace {

/// With more bytes than this queued, `is_behind` tells callers to pause before they post more.
constexpr std::size_t kThrottleBytes = 2 << 20;
/// With more than this queued on a stalled file system, new work is dropped.
constexpr std::size_t kDropBytes = 32 << 20;
/// The file system counts as stalled if one piece of work takes longer than this many seconds.
constexpr double kStallTime = 3;

}  // namespace

struct FileQueue::State {
  struct Item {
    Work work;
    std::size_t size;
  };

  bool is_stalled() const { return !items.empty() && now() - progress_at > kStallTime; }

  /// Stores the error message `what` for `take_fault`, unless it is empty or an earlier error was
  /// stored.
  void fail(std::string what) {
    if (!what.empty() && !std::exchange(failed, true)) fault = std::move(what);
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return !items.empty(); });
      Work work = std::move(items.front().work);
      lock.unlock();
      // Destroying the work may close a file, which can block, so that too happens without the
      // lock.
      std::string outcome = std::exchange(work, nullptr)();
      lock.lock();
      fail(std::move(outcome));
      queued -= items.front().size;
      items.pop_front();
      progress_at = now();
      if (items.empty()) changed.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Item> items;
  std::size_t queued = 0;
  double progress_at = 0;  ///< When the work at the front of the queue began.
  bool started = false;
  bool failed = false;
  std::string fault;
  std::string stall_fault;
};

FileQueue::FileQueue(std::string stall_fault) : state_(std::make_shared<State>()) {
  state_->stall_fault = std::move(stall_fault);
}

void FileQueue::start() {
  start_thread([state = state_] { state->serve(); }).detach();
  state_->started = true;
}

void FileQueue::post(Work work, std::size_t size) {
  constexpr std::size_t kOverhead = 128;
  if (!state_->started) return state_->fail(work());
  const std::lock_guard lock(state_->mutex);
  if (size > 0 && state_->queued > kDropBytes && state_->is_stalled())
    return state_->fail(state_->stall_fault);
  if (state_->items.empty()) state_->progress_at = now();
  state_->items.push_back({std::move(work), size + kOverhead});
  state_->queued += size + kOverhead;
  state_->changed.notify_all();
}

bool FileQueue::is_behind() const {
  const std::lock_guard lock(state_->mutex);
  return state_->queued > kThrottleBytes && !state_->is_stalled();
}

bool FileQueue::is_settled() const {
  const std::lock_guard lock(state_->mutex);
  return state_->items.empty() || state_->is_stalled();
}

bool FileQueue::flush(double timeout) const {
  std::unique_lock lock(state_->mutex);
  return state_->changed.wait_for(lock,
                                  std::chrono::duration<double>(state_->is_stalled() ? 0 : timeout),
                                  [this] { return state_->items.empty(); });
}

std::string FileQueue::take_fault(bool at_end) {
  const std::lock_guard lock(state_->mutex);
  if (at_end && state_->is_stalled()) state_->fail(state_->stall_fault);
  return std::exchange(state_->fault, {});
}

}  // namespace accel
