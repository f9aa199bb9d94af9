// All that the runtime needs from CUDA. CMake picks cuda.cpp or no_cuda.cpp.
#pragma once

#include <chrono>
#include <string>

namespace c10d {
class ProcessGroup;
}

namespace accel::detail::cuda {

/// 0 also if this build has no CUDA.
int device_count();
/// Why there are no devices.
std::string absence();

void make_current(int device);
/// The same for the same GPU in every process, however it is numbered there.
std::string unique_id(int device);
bool has_bf16(int device);

/// Makes NCCL the group's backend for CUDA tensors.
void add_nccl(c10d::ProcessGroup& group, std::chrono::milliseconds timeout);

}  // namespace accel::detail::cuda
