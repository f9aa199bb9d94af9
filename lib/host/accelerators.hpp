#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/os/process.hpp"

namespace accel::host {

/// An NVIDIA GPU as NVML describes it. What NVML would not tell is empty or zero.
struct Gpu {
  int index = 0;
  std::string name;
  std::string uuid;
  std::string pci_address;  ///< "00000000:3B:00.0"
  int compute_major = 0;
  int compute_minor = 0;
  std::uint64_t memory = 0;

  bool has_bf16() const { return compute_major >= 8; }
};

/// A maker of accelerators, and how a process is confined to some of its devices.
struct Vendor {
  std::string_view label;             ///< "GPU", "XPU"
  std::string_view distributed_type;  ///< "MULTI_XPU"
  std::string_view visible_devices;   ///< "ZE_AFFINITY_MASK"
  std::string_view sign;              ///< A file that exists where its driver is loaded.
};

const Vendor& nvidia();
/// The vendor that a distributed type such as MULTI_NPU names; null for MULTI_GPU and the rest.
const Vendor* vendor_of(std::string_view distributed_type);

struct Accelerators {
  /// None if NVML did not answer, which says nothing about other makers' hardware.
  std::optional<std::vector<Gpu>> gpus;
  std::string driver;      ///< "550.54.15"
  std::string cuda;        ///< The newest CUDA that the driver runs: "12.4"
  std::string nvml_fault;  ///< Why NVML did not answer, if it is installed.
  /// Whose hardware this machine shows signs of, if anyone's.
  const Vendor* vendor = nullptr;
};

/// Opens NVML ($ACCEL_NVML_LIBRARY, else libnvidia-ml.so.1), which does not initialise CUDA.
Accelerators find_accelerators(const Environment& environment);

/// The devices that the environment grants, as opaque entries; none if it sets no limit.
std::optional<std::vector<std::string>> granted_devices(const Vendor& vendor,
                                                        const Environment& environment);

/// The GPU that an index, or the start of a UUID, names.
const Gpu* find_gpu(const Accelerators& accelerators, std::string_view entry);

}  // namespace accel::host
