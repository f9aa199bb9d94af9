// The few CUDA functions that the runtime needs; CMake picks cuda.cpp or no_cuda.cpp for them.
#pragma once

#include <chrono>
#include <string>

namespace c10d {
class ProcessGroup;
}

namespace accel::detail::cuda {

/// Returns the number of visible GPUs, which is 0 in a build without CUDA.
int device_count();
/// Returns the reason why `device_count` is 0, for the message that the rank runs on the CPU.
std::string why_no_devices();

void make_current(int device);
/// Returns the GPU's UUID, which is the same in every process, however the GPUs are numbered there.
std::string unique_id(int device);
bool has_bf16(int device);

/// Makes NCCL the group's backend for CUDA tensors.
void add_nccl(c10d::ProcessGroup& group, std::chrono::milliseconds timeout);

}  // namespace accel::detail::cuda
