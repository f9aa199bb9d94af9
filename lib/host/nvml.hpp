// A small wrapper of NVML, NVIDIA's management library, which is loaded at run time.
#pragma once

#include <array>
#include <string>

#include <fmt/format.h>

#include "host/accelerators.hpp"
#include "host/shared_library.hpp"

namespace accel::host {

/// The few NVML calls that accel makes, declared here so that building needs no CUDA toolkit.
class Nvml {
 public:
  using Device = void*;
  struct Memory {
    unsigned long long total, free, used;
  };
  struct Utilization {
    unsigned gpu, memory;
  };
  struct Process {
    unsigned pid;
    unsigned long long memory;
    unsigned gpu_instance, compute_instance;
  };
  struct Pci {
    std::array<char, 16> short_address;
    std::array<unsigned, 5> numbers;
    std::array<char, 32> address;
  };

  static constexpr int kGpuIsLost = 15, kResetRequired = 16;

  explicit Nvml(const Environment& environment)
      : library_(lookup(environment, "ACCEL_NVML_LIBRARY").value_or("libnvidia-ml.so.1")) {}

  explicit operator bool() const { return static_cast<bool>(library_); }

  /// Calls the NVML function `name`, and returns its status, which is 0 for success. A function
  /// that this driver lacks returns an error status too.
  template <typename... Arguments>
  int call(const char* name, Arguments... arguments) const {
    constexpr int kFunctionNotFound = 13;
    auto* function = library_.find<int(Arguments...)>(name);
    return function ? function(arguments...) : kFunctionNotFound;
  }

  /// Calls an NVML function that fills a text buffer, and returns the text. Empty if the call
  /// fails.
  template <typename... Arguments>
  std::string text(const char* name, Arguments... arguments) const {
    std::array<char, 128> buffer{};
    call(name, arguments..., buffer.data(), static_cast<unsigned>(buffer.size() - 1));
    return buffer.data();
  }

  std::string describe(int status) const {
    auto* function = library_.find<const char*(int)>("nvmlErrorString");
    return function ? function(status) : fmt::format("error {}", status);
  }

  Gpu gpu(unsigned index) const {
    Gpu gpu{.index = static_cast<int>(index)};
    Device device = nullptr;
    if (const int status = call("nvmlDeviceGetHandleByIndex_v2", index, &device)) {
      gpu.name = "unknown (NVML: " + describe(status) + ")";
      return gpu;
    }
    gpu.name = text("nvmlDeviceGetName", device);
    gpu.uuid = text("nvmlDeviceGetUUID", device);
    call("nvmlDeviceGetCudaComputeCapability", device, &gpu.compute_major, &gpu.compute_minor);
    if (Memory memory{}; call("nvmlDeviceGetMemoryInfo", device, &memory) == 0) {
      gpu.memory = memory.total;
      gpu.used = memory.used;
    }
    if (Pci pci{}; call("nvmlDeviceGetPciInfo_v3", device, &pci) == 0) {
      gpu.pci_address = pci.address.data();
    }
    return gpu;
  }

 private:
  SharedLibrary library_;
};

}  // namespace accel::host
