#pragma once

#include <chrono>

#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace accel::shm {

/// The name of the backend that `wrap` makes.
inline constexpr const char* kBackendName = "gloo+shm";

/// A backend that all-reduces through shared memory, and leaves everything else to `gloo`. That
/// all-reduce runs in the calling thread: its Work is complete when it is returned.
///
/// Every rank must call this. All get `gloo` itself back if they are not all on one host, if the
/// memory cannot be had, or if any of them has ACCEL_SHM=0.
c10::intrusive_ptr<c10d::Backend> wrap(c10::intrusive_ptr<c10d::Backend> gloo,
                                       std::chrono::milliseconds timeout);

}  // namespace accel::shm
