// Does work on files on a thread of its own, because a file system may stall for good.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

namespace accel {

/// The work is done in the order in which it was posted. Copies of a queue share its thread.
class FileQueue {
 public:
  /// Returns what went wrong, or an empty text.
  using Work = std::function<std::string()>;

  /// `stall_fault` is what `take_fault` returns if a stall has cost any work.
  explicit FileQueue(std::string stall_fault);

  /// Starts the thread. Until then, `post` does the work at once, so that the process may still
  /// fork.
  void start();
  /// Work with a `size` in bytes is dropped while the file system stalls and 32 MiB are queued.
  void post(Work work, std::size_t size = 0);
  /// True if writers should wait, so that nothing is lost to a disk that is merely slow.
  bool is_behind() const;
  /// True if all work is done, or if the file system stalls.
  bool is_settled() const;
  /// Waits up to `timeout` seconds for all work to be done. Returns whether it is.
  bool flush(double timeout) const;
  /// Returns the first thing that went wrong, once. With `at_end`, stalled work counts as a fault.
  std::string take_fault(bool at_end = false);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace accel
