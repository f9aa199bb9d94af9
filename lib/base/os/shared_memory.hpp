// Anonymous memory that several processes can map.
#pragma once

#include <cstddef>

#include "base/os/fd.hpp"

namespace accel {

/// A mapping of anonymous shared memory. Only a process that is given its descriptor can reach it.
/// It takes no room in /dev/shm, and the kernel frees it when its last user exits or is killed.
class SharedMemory {
 public:
  /// Creates zeroed memory. All pages are allocated now, so a shortage throws here instead of
  /// causing a SIGBUS later.
  explicit SharedMemory(std::size_t size, const char* label = "accel-shm");
  /// Maps all of the memory behind a `descriptor()` that came from another process.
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
