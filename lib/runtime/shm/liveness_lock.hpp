// Lets the ranks of one machine check that the others are still alive.
#pragma once

#include <memory>

#include "base/os/error.hpp"
#include "base/os/shared_memory.hpp"

namespace accel::shm {

/// Shows that this rank is alive, by holding a file lock on byte number `rank` of the shared
/// memory; the kernel releases it when the rank dies. Unlike a pid, the lock cannot be reused, does
/// not linger in a zombie, and works across pid namespaces. A forked child does not inherit the
/// lock.
class LivenessLock {
 public:
  LivenessLock(const SharedMemory& segment, int rank);

  /// True if rank `peer` still holds its lock.
  bool is_alive(int peer) const;

 private:
  struct Unmap {
    void operator()(void* page) const;
  };

  const SharedMemory& segment_;
  std::unique_ptr<void, Unmap> hold_;
};

}  // namespace accel::shm
