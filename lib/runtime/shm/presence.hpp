#pragma once

#include <memory>

#include "base/os/error.hpp"
#include "base/os/shared_memory.hpp"

namespace accel::shm {

/// A rank's sign of life: a lock on one byte of the segment, which the kernel drops when the rank
/// dies. Unlike a pid it cannot be reused, does not linger in a zombie, and crosses pid namespaces.
/// A child that the rank has forked does not keep it.
class Presence {
 public:
  Presence(const SharedMemory& segment, int rank);

  /// Whether another rank still holds its own.
  bool sees(int peer) const;

 private:
  struct Unmap {
    void operator()(void* page) const;
  };

  const SharedMemory& segment_;
  std::unique_ptr<void, Unmap> hold_;
};

}  // namespace accel::shm
