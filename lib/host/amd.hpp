#pragma once

#include <optional>
#include <string>
#include <vector>

#include "host/accelerators.hpp"

namespace accel::host {

/// The grant of ROCm's runtime, within which HIP numbers the GPUs from 0.
inline constexpr auto kRocrDevices = "ROCR_VISIBLE_DEVICES";

/// AMD's GPUs as HIP numbers them, from the kernel's topology files. None if neither those nor a
/// grant tell.
std::optional<std::vector<Gpu>> read_amd_gpus(const Environment& environment,
                                              const std::string& root);

}  // namespace accel::host
