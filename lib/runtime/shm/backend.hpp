// A c10d backend that all-reduces through shared memory between the ranks of one machine.
#pragma once

#include <chrono>

#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace accel::shm {

/// The name of the backend that `wrap` returns.
inline constexpr const char* kBackendName = "gloo+shm";

/// Returns a backend that all-reduces through shared memory, and leaves everything else to `gloo`.
/// Its all-reduce runs in the calling thread, so the returned Work is already complete.
///
/// Every rank must call this. All ranks get `gloo` itself back if they are not all on one machine,
/// if shared memory is not available, or if any rank has ACCEL_SHM=0.
c10::intrusive_ptr<c10d::Backend> wrap(c10::intrusive_ptr<c10d::Backend> gloo,
                                       std::chrono::milliseconds timeout);

}  // namespace accel::shm
