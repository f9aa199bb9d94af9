// Matches NVML's numbering of GPUs, which follows the PCI bus, to CUDA's, which by default puts the
// fastest GPU first.
#pragma once

#include <vector>

#include "host/accelerators.hpp"

namespace accel::host {

/// Sets each GPU's `cuda_index` by matching UUIDs, if the two orders may differ. The GPUs keep
/// NVML's numbers if the CUDA driver does not list them all.
void match_cuda_order(std::vector<Gpu>& gpus, const Environment& environment);

}  // namespace accel::host
