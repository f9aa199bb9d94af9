// Returns unused heap memory to the operating system.
#pragma once

#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

namespace accel::detail {

/// Calls malloc_trim if the heap has grown since the last call.
///
/// glibc often cannot fit an aligned block into the hole that a freed block of the same size has
/// left. So the heap grows during the first training steps, and freed tensors stay resident until
/// they are trimmed. Once the heap has stopped growing, this function costs nothing.
inline void release_holes_if_heap_grew() {
  static std::atomic<std::uintptr_t> highest = 0;
  const auto end = reinterpret_cast<std::uintptr_t>(sbrk(0));
  if (end <= highest) return;
  highest = end;
  malloc_trim(0);
}

}  // namespace accel::detail
