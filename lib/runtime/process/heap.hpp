#pragma once

#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

namespace accel::detail {

/// glibc often cannot fit an aligned block into the hole that one of the same size has left. So in
/// the first steps the heap grows, and freed tensors stay in memory until this gives them back.
/// Once it has stopped growing, this does nothing.
inline void release_holes_if_heap_grew() {
  static std::atomic<std::uintptr_t> highest = 0;
  const auto end = reinterpret_cast<std::uintptr_t>(sbrk(0));
  if (end <= highest) return;
  highest = end;
  malloc_trim(0);
}

}  // namespace accel::detail
