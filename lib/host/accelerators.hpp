// Finds this machine's GPUs and other accelerators, and which of them a job may use.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/os/process.hpp"
#include "base/text.hpp"

namespace accel::host {

/// One accelerator. A field that the driver does not report is empty or zero.
struct Gpu {
  int index = 0;  ///< The number that the driver's tools use, such as NVML and nvidia-smi.
  /// CUDA's number for the GPU; set only if it may differ from `index`.
  std::optional<int> cuda_index;
  std::string name;
  std::string uuid;
  std::string pci_address;  ///< Such as "00000000:3B:00.0".
  int compute_major = 0;
  int compute_minor = 0;
  std::uint64_t memory = 0;
  std::uint64_t used = 0;  ///< Bytes of `memory` in use when the GPU was found.
  /// True if it is part of a desktop or laptop CPU. Jobs skip such GPUs by default.
  bool integrated = false;

  /// Returns the GPU's number in the vendor's variable, such as CUDA_VISIBLE_DEVICES.
  int number() const { return cuda_index.value_or(index); }
  bool has_bf16() const { return compute_major >= 8; }
};

/// A maker of accelerators, with the names by which accel detects and selects its devices.
struct Vendor {
  std::string_view label;             ///< The name in messages, such as "GPU" or "XPU".
  std::string_view distributed_type;  ///< The value in a config file, such as "MULTI_XPU".
  std::string_view visible_devices;   ///< The vendor's equivalent of CUDA_VISIBLE_DEVICES.
  std::string_view torch_name;        ///< The backend's name in torch, such as "xpu".
  std::string_view driver_file;  ///< A glob pattern for a file that exists if the driver is loaded.
};

const Vendor& nvidia();
const Vendor& amd();
/// Returns the vendor that a distributed type such as MULTI_NPU names. Null for MULTI_GPU and other
/// types that name no single vendor.
const Vendor* vendor_of(std::string_view distributed_type);
const Vendor* vendor_in_torch(std::string_view name);

/// What is known about this machine's accelerators.
struct Accelerators {
  /// The devices, ordered by index; nullopt if they could not be counted.
  std::optional<std::vector<Gpu>> gpus;
  std::string driver;      ///< The version of NVIDIA's driver, such as "550.54.15".
  std::string cuda;        ///< The newest CUDA version that the driver supports, such as "12.4".
  std::string nvml_fault;  ///< NVML's error message, if NVML is installed but failed.
  /// The vendor whose hardware was detected; null if none was.
  const Vendor* vendor = nullptr;
  /// Integrated devices that were ignored: they do not make this a GPU machine.
  text::Strings passed_over;

  /// True if `gpus` is known and lists devices of the vendor `wanted`.
  bool counts(const Vendor& wanted) const {
    return gpus && &wanted == (vendor ? vendor : &nvidia());
  }
};

/// Finds NVIDIA GPUs through NVML ($ACCEL_NVML_LIBRARY, else libnvidia-ml.so.1), which does not
/// initialise CUDA. Other vendors are found from the kernel's files; tests pass a `root` to put
/// before those paths. If the NVIDIA GPUs are of different models, a child process asks the CUDA
/// driver how it numbers them.
Accelerators find_accelerators(const Environment& environment, const std::string& root = "");

/// Returns the entries of the vendor's variable, such as CUDA_VISIBLE_DEVICES, without checking
/// that the devices exist. Returns nullopt if the variable is not set.
std::optional<text::Strings> listed_devices(const Vendor& vendor, const Environment& environment);

/// Returns the devices that torch would find, spelled as in CUDA_VISIBLE_DEVICES or the vendor's
/// equivalent. Returns nullopt if that is unknown.
std::optional<text::Strings> visible_devices(const Accelerators& found, const Vendor& vendor,
                                             const Environment& environment);

/// Returns the GPU that `entry` names by its number or by the start of its UUID, or null.
const Gpu* find_gpu(const Accelerators& accelerators, std::string_view entry);

}  // namespace accel::host
