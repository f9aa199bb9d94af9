#pragma once

#include <optional>
#include <string>
#include <vector>

#include "host/accelerators.hpp"

namespace accel::host {

/// Logical CPUs, in ascending order.
using CpuSet = std::vector<int>;

/// How the CPUs that this process may use are grouped.
struct Topology {
  std::vector<CpuSet> sockets;
  std::vector<CpuSet> numa_nodes;
  std::vector<CpuSet> l3_caches;
  std::vector<CpuSet> cores;
  /// By the GPU's index, the CPUs nearest to it. Empty where that is unknown.
  std::vector<CpuSet> near_gpu;
};

/// Asks hwloc, which is opened only now. None if it is not installed.
std::optional<Topology> read_topology(const Accelerators& accelerators);

}  // namespace accel::host
