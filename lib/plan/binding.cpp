// Chooses the CPUs that each rank is pinned to.
#include <algorithm>

#include "plan/planner.hpp"

namespace accel::plan {
namespace {

using host::CpuSet;
using CpuSets = std::vector<CpuSet>;

/// Returns the groups that share at least one CPU with `cpus`.
CpuSets touching(CpuSets groups, const CpuSet& cpus) {
  std::erase_if(groups, [&](const CpuSet& group) {
    return std::ranges::find_first_of(group, cpus) == group.end();
  });
  return groups;
}

CpuSet merged(CpuSets::const_iterator first, CpuSets::const_iterator last) {
  CpuSet all;
  for (; first != last; ++first) all.insert(all.end(), first->begin(), first->end());
  std::ranges::sort(all);
  return all;
}

/// Returns the CPUs of the NUMA node nearest to a rank's GPU. Ranks with no known GPU are spread
/// evenly over the nodes.
CpuSet numa_node_of(const Planner& planner, int local_rank, int local_world_size) {
  const host::Topology& topology = *planner.host.topology;
  const host::Gpu* gpu =
      host::find_gpu(planner.host.accelerators, planner.job.devices.of(local_rank));
  if (planner.job.devices.kind == DeviceKind::accelerator && gpu &&
      !topology.near_gpu[gpu->index].empty()) {
    return topology.near_gpu[gpu->index];
  }
  return topology.numa_nodes[local_rank * topology.numa_nodes.size() / local_world_size];
}

/// Returns the CPUs of one rank under the `numa_binding` mode. `sharers` ranks have the NUMA node
/// `home`, and this rank is number `place` among them.
CpuSet cpus_of_rank(const host::Topology& topology, std::string_view mode, const CpuSet& home,
                    std::size_t place, std::size_t sharers) {
  if (mode == "socket") {
    const CpuSets sockets = touching(topology.sockets, home);
    if (!sockets.empty()) return merged(sockets.begin(), sockets.end());
  } else if (mode == "core-complex") {
    const CpuSets caches = touching(topology.l3_caches, home);
    if (!caches.empty()) return caches[place % caches.size()];
  } else if (mode == "exclusive") {
    const CpuSets cores = touching(topology.cores, home);
    if (cores.size() < sharers) return cores[place % cores.size()];
    return merged(cores.begin() + place * cores.size() / sharers,
                  cores.begin() + (place + 1) * cores.size() / sharers);
  }
  return home;
}

}  // namespace

void plan_binding(Planner& planner) {
  if (!planner.options.devices.pin) return;
  if (!planner.host.topology || planner.host.topology->numa_nodes.empty()) {
    return planner.warn("ranks are not pinned to cores, because hwloc (libhwloc.so.15) is missing");
  }
  JobSpec& job = planner.job;
  std::string mode = planner.options.devices.numa_binding;
  if (mode.empty()) mode = job.devices.kind == DeviceKind::cpu ? "exclusive" : "node";

  const int local_world_size = job.cluster.local_world_size.value_or(job.local_ranks);
  CpuSets homes;
  homes.reserve(local_world_size);
  for (int local_rank = 0; local_rank < local_world_size; ++local_rank) {
    homes.push_back(numa_node_of(planner, local_rank, local_world_size));
  }
  for (int slot = 0; slot < job.local_ranks; ++slot) {
    const auto home = homes.begin() + (job.cluster.first_local_rank + slot) % local_world_size;
    job.cpus.push_back(cpus_of_rank(*planner.host.topology, mode, *home,
                                    std::count(homes.begin(), home, *home),
                                    std::ranges::count(homes, *home)));
  }
}

}  // namespace accel::plan
