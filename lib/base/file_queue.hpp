// Runs file operations on a background thread, so that a file system that hangs, perhaps for ever,
// does not block the caller.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

namespace accel {

/// The work is done in the order in which it was posted. Copies of a queue share its thread.
class FileQueue {
 public:
  /// One file operation. It returns an error message, or "" on success.
  using Work = std::function<std::string()>;

  /// `stall_fault` is the error message that `take_fault` returns if work was dropped or left
  /// undone because the file system hung.
  explicit FileQueue(std::string stall_fault);

  /// Starts the background thread. Until then, `post` does the work on the caller's thread, so that
  /// the process has no extra thread and can still fork safely.
  void start();
  /// Queues `work`, which writes about `size` bytes. If the file system hangs and 32 MiB are
  /// already queued, the work is dropped, unless `size` is 0.
  void post(Work work, std::size_t size = 0);
  /// True if over 2 MiB are queued for a disk that is slow but not hung. Callers should then pause
  /// before they post more, so that nothing has to be dropped.
  bool is_behind() const;
  /// True if all work is done, or if the file system stalls.
  bool is_settled() const;
  /// Waits up to `timeout` seconds for all work to be done. Returns whether it is.
  bool flush(double timeout) const;
  /// Returns the first error message of any work, and "" on later calls or if there is none. With
  /// `at_end`, work that is still stuck on a hung file system counts as an error too.
  std::string take_fault(bool at_end = false);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace accel
