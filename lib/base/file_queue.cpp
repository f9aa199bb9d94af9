#include "base/file_queue.hpp"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "base/events.hpp"

namespace accel {
namespace {

constexpr std::size_t kBehind = 2 << 20;
constexpr std::size_t kFull = 32 << 20;
/// One piece of work that takes this long means that the file system stalls.
constexpr double kStall = 3;

}  // namespace

struct FileQueue::State {
  struct Item {
    Work work;
    std::size_t size;
  };

  bool stalls() const { return !items.empty() && now() - moved_at > kStall; }

  void fail(std::string what) {
    if (!what.empty() && !std::exchange(failed, true)) fault = std::move(what);
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return !items.empty(); });
      Work work = std::move(items.front().work);
      lock.unlock();
      std::string outcome = std::exchange(work, nullptr)();  // Its files may close with it.
      lock.lock();
      fail(std::move(outcome));
      queued -= items.front().size;
      items.pop_front();
      moved_at = now();
      if (items.empty()) changed.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Item> items;
  std::size_t queued = 0;
  double moved_at = 0;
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
  if (size > 0 && state_->queued > kFull && state_->stalls())
    return state_->fail(state_->stall_fault);
  if (state_->items.empty()) state_->moved_at = now();
  state_->items.push_back({std::move(work), size + kOverhead});
  state_->queued += size + kOverhead;
  state_->changed.notify_all();
}

bool FileQueue::is_behind() const {
  const std::lock_guard lock(state_->mutex);
  return state_->queued > kBehind && !state_->stalls();
}

bool FileQueue::is_settled() const {
  const std::lock_guard lock(state_->mutex);
  return state_->items.empty() || state_->stalls();
}

bool FileQueue::flush(double timeout) const {
  std::unique_lock lock(state_->mutex);
  return state_->changed.wait_for(lock,
                                  std::chrono::duration<double>(state_->stalls() ? 0 : timeout),
                                  [this] { return state_->items.empty(); });
}

std::string FileQueue::take_fault(bool at_end) {
  const std::lock_guard lock(state_->mutex);
  if (at_end && state_->stalls()) state_->fail(state_->stall_fault);
  return std::exchange(state_->fault, {});
}

}  // namespace accel
