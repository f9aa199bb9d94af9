// Finds AMD GPUs from the kernel's topology files.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "host/accelerators.hpp"

namespace accel::host {

/// The variable that limits the GPUs of ROCm's runtime. HIP numbers the remaining GPUs from 0.
inline constexpr auto kRocrDevices = "ROCR_VISIBLE_DEVICES";

/// Returns the AMD GPUs, numbered as HIP numbers them. Returns nullopt if there are no topology
/// files and ROCR_VISIBLE_DEVICES is not set.
std::optional<std::vector<Gpu>> read_amd_gpus(const Environment& environment,
                                              const std::string& root);

}  // namespace accel::host
