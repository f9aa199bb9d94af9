#include <stdexcept>

#include "comm/cuda.hpp"

namespace accel::detail::cuda {

int device_count() { return 0; }

std::string absence() { return "accel's runtime was built without CUDA"; }

void make_current(int) { throw std::logic_error(absence()); }

std::string unique_id(int) { throw std::logic_error(absence()); }

bool has_bf16(int) { throw std::logic_error(absence()); }

void add_nccl(c10d::ProcessGroup&, std::chrono::milliseconds) { throw std::logic_error(absence()); }

}  // namespace accel::detail::cuda
