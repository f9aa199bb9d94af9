#include "comm/cuda.hpp"

#include <atomic>

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAFunctions.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/version.h>

// LibTorch 2.16 dropped c10d::ProcessGroupNCCL, so use its newer NCCL backend, nccl2, from then on.
#if TORCH_VERSION_MINOR >= 16
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::nccl2::ProcessGroupNCCL;
#else
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::ProcessGroupNCCL;
#endif

namespace accel::detail::cuda {

int device_count() { return c10::cuda::device_count(); }

std::string why_no_devices() { return "CUDA finds no device"; }

void make_current(int device) {
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(device));
  at::globalContext().lazyInitDevice(at::kCUDA);
}

std::string unique_id(int device) {
  const auto& id = at::cuda::getDeviceProperties(static_cast<c10::DeviceIndex>(device))->uuid;
  return {id.bytes, sizeof id.bytes};
}

bool has_bf16(int device) {
  constexpr int kAmpere = 8;
  return at::cuda::getDeviceProperties(static_cast<c10::DeviceIndex>(device))->major >= kAmpere;
}

void add_nccl(c10d::ProcessGroup& group, std::chrono::milliseconds timeout) {
  // The store outlives a process group, so each group needs its own prefix for its keys.
  static std::atomic<int> groups = 0;
  const auto options = NcclBackend::Options::create();
  options->timeout = timeout;
  options->group_name = c10::str("nccl", groups++);
  const auto store = c10::make_intrusive<c10d::PrefixStore>(options->group_name, group.getStore());
  group.setBackend(
      at::kCUDA, c10d::ProcessGroup::NCCL,
      c10::make_intrusive<NcclBackend>(store, group.getRank(), group.getSize(), options));
}

}  // namespace accel::detail::cuda
