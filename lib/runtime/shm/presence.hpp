#pragma once

#include "base/os/error.hpp"
#include "base/os/shared_memory.hpp"

namespace accel::shm {

/// A rank's sign of life: a lock on one byte of the segment, which the kernel drops when the rank
/// dies. Unlike a pid it cannot be reused, does not linger in a zombie, and crosses pid namespaces.
class Presence {
 public:
  Presence(const SharedMemory& segment, int rank);

  /// Whether another rank still holds its own.
  bool sees(int peer) const;

 private:
  Fd lock_;
};

}  // namespace accel::shm
