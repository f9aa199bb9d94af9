#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

namespace accel::supervise {

/// Does work on files in the order given, on a thread, since a file system may stall for good.
class FileQueue {
 public:
  /// Returns what went wrong, if anything.
  using Work = std::function<std::string()>;

  FileQueue();

  /// Until this is called, work is done at once. A thread would not survive a fork.
  void start();
  /// Drops work of some `size` while the file system stalls and the queue is full.
  void post(Work work, std::size_t size = 0);
  /// Whether writers should wait, so that nothing is lost to a disk that is merely slow.
  bool is_behind() const;
  /// Whether all work is done, or none has been for some seconds.
  bool is_settled() const;
  /// Waits for all work to be done, and says whether it is.
  bool flush(double timeout) const;
  /// The first thing that went wrong, once. With `at_end`, work that is left counts.
  std::string take_fault(bool at_end = false);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace accel::supervise
