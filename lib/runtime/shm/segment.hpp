#pragma once

#include <cstddef>

#include "descriptor.hpp"

namespace accel::shm {

/// A mapping of memory that has no name. Only a process that is handed its descriptor can reach it,
/// it takes no room in /dev/shm, and the kernel frees it with its last user, however that one ends.
class Segment {
 public:
  /// New, zeroed memory. Its pages are claimed now, so a shortage throws instead of being a SIGBUS.
  explicit Segment(std::size_t size);
  /// The memory behind another process's `descriptor()`, which must have this size.
  Segment(Descriptor memory, std::size_t size);

  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  std::byte* data() const { return data_; }
  int descriptor() const { return memory_.get(); }

 private:
  Descriptor memory_;
  std::byte* data_;
  std::size_t size_;
};

/// A rank's sign of life: a lock on one byte of the segment, which the kernel drops when the rank
/// dies. Unlike a pid it cannot be reused, does not linger in a zombie, and crosses pid namespaces.
class Presence {
 public:
  Presence(const Segment& segment, int rank);

  /// Whether another rank still holds its own.
  bool sees(int peer) const;

 private:
  Descriptor lock_;
};

}  // namespace accel::shm
