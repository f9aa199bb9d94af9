#pragma once

#include <cstddef>

#include "base/os/fd.hpp"

namespace accel {

/// A mapping of memory that has no name. Only a process that is handed its descriptor can reach it,
/// it takes no room in /dev/shm, and the kernel frees it with its last user, however that one ends.
class SharedMemory {
 public:
  /// New, zeroed memory. Its pages are claimed now, so a shortage throws instead of being a SIGBUS.
  explicit SharedMemory(std::size_t size, const char* label = "accel-shm");
  /// All of the memory behind another process's `descriptor()`.
  explicit SharedMemory(Fd file);

  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  int descriptor() const { return file_.get(); }

 private:
  Fd file_;
  std::size_t size_;
  std::byte* data_;
};

}  // namespace accel
