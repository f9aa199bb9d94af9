// Prepares a loader's batches on a background thread.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "data/global_draws.hpp"

namespace accel::detail {

/// Makes the items `first` to `end` - 1 on its own thread, at most `depth` items ahead of their
/// use.
///
/// If making an item draws from LibTorch's global generator, the draw waits until the consumer asks
/// for that item. The draw then gets the same numbers as without prefetching, and does not race
/// with training for them.
template <typename Item>
class Prefetch {
 public:
  Prefetch(std::function<Item(std::int64_t)> make, std::int64_t first, std::int64_t end,
           std::size_t depth)
      : make_(std::move(make)), depth_(depth), thread_([=, this] { run(first, end); }) {}

  ~Prefetch() {
    std::unique_lock lock(mutex_);
    abandoned_ = true;
    lock.unlock();
    changed_.notify_all();
    thread_.join();
  }

  /// Waits for the next item and returns it. Rethrows any exception from making the item.
  Item next() {
    std::unique_lock lock(mutex_);
    awaited_ = true;
    changed_.notify_all();
    changed_.wait(lock, [&] { return !ready_.empty(); });
    awaited_ = false;
    auto item = std::move(ready_.front());
    ready_.pop_front();
    lock.unlock();
    changed_.notify_all();
    return item.get();
  }

 private:
  void wait_until_asked() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return abandoned_ || (awaited_ && ready_.empty()); });
    if (abandoned_) throw std::runtime_error("the loop that wanted this batch has ended");
  }

  void run(std::int64_t first, std::int64_t end) {
    const BeforeGlobalDraws gate([this] { wait_until_asked(); });
    for (std::int64_t number = first; number < end; ++number) {
      std::packaged_task<Item(std::int64_t)> task(std::ref(make_));
      task(number);
      std::unique_lock lock(mutex_);
      ready_.push_back(task.get_future());
      changed_.notify_all();
      changed_.wait(lock, [&] { return abandoned_ || ready_.size() < depth_; });
      if (abandoned_) return;
    }
  }

  const std::function<Item(std::int64_t)> make_;
  const std::size_t depth_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::future<Item>> ready_;
  bool awaited_ = false;
  bool abandoned_ = false;
  std::thread thread_;
};

}  // namespace accel::detail
