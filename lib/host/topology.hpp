// Reads, through hwloc, how this machine's CPUs are grouped and which CPUs are near each GPU.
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
  /// For each GPU index, the CPUs nearest to that GPU. A set is empty if they are unknown.
  std::vector<CpuSet> near_gpu;
};

/// Loads hwloc and reads the topology. Returns nullopt if hwloc is not installed or fails.
std::optional<Topology> read_topology(const Accelerators& accelerators);

}  // namespace accel::host
