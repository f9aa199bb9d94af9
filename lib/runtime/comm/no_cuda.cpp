// Replaces cuda.cpp in builds without CUDA.
#include <stdexcept>

#include "comm/cuda.hpp"

namespace accel::detail::cuda {

int device_count() { return 0; }

std::string why_no_devices() { return "accel's runtime was built without CUDA"; }

void make_current(int) { throw std::logic_error(why_no_devices()); }

std::string unique_id(int) { throw std::logic_error(why_no_devices()); }

bool has_bf16(int) { throw std::logic_error(why_no_devices()); }

void add_nccl(c10d::ProcessGroup&, std::chrono::milliseconds) {
  throw std::logic_error(why_no_devices());
}

}  // namespace accel::detail::cuda
