#include "host/topology.hpp"

#include <algorithm>
#include <memory>

#include <fmt/format.h>
#include <hwloc.h>

#include "base/text.hpp"
#include "host/resources.hpp"
#include "host/shared_library.hpp"

#define HWLOC(function) library.find<decltype(hwloc_##function)>("hwloc_" #function)

namespace accel::host {
namespace {

struct Reader {
  std::vector<hwloc_obj_t> objects(hwloc_obj_type_t type) const {
    const int depth = HWLOC(get_type_depth)(topology, type);
    std::vector<hwloc_obj_t> all(HWLOC(get_nbobjs_by_depth)(topology, depth));
    for (unsigned i = 0; i < all.size(); ++i) all[i] = HWLOC(get_obj_by_depth)(topology, depth, i);
    return all;
  }

  CpuSet cpus(hwloc_obj_t object) const {
    // A PCI device has no CPU set, so use that of its nearest ancestor.
    while (!object->cpuset) object = object->parent;
    CpuSet found = allowed;
    auto* const is_set = HWLOC(bitmap_isset);
    std::erase_if(found, [&](int cpu) { return !is_set(object->cpuset, cpu); });
    return found;
  }

  std::vector<CpuSet> groups(hwloc_obj_type_t type) const {
    std::vector<CpuSet> all;
    for (hwloc_obj_t object : objects(type)) {
      if (CpuSet group = cpus(object); !group.empty()) all.push_back(std::move(group));
    }
    return all;
  }

  CpuSet near(const Gpu& gpu) const {
    for (hwloc_obj_t device : objects(HWLOC_OBJ_PCI_DEVICE)) {
      const auto& pci = device->attr->pcidev;
      const std::string address =
          fmt::format("{:04X}:{:02X}:{:02X}.{:X}", pci.domain, pci.bus, pci.dev, pci.func);
      if (text::upper(gpu.pci_address).ends_with(address)) return cpus(device);
    }
    return {};
  }

  SharedLibrary library;
  hwloc_topology_t topology;
  CpuSet allowed = allowed_cpus();
};

}  // namespace

std::optional<Topology> read_topology(const Accelerators& accelerators) {
  const SharedLibrary library("libhwloc.so.15");
  hwloc_topology_t topology = nullptr;
  if (!library || HWLOC(topology_init)(&topology) != 0) return std::nullopt;
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology,
                                                                          HWLOC(topology_destroy));
  if (accelerators.gpus)
    HWLOC(topology_set_io_types_filter)(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  if (HWLOC(topology_load)(topology) != 0) return std::nullopt;

  const Reader reader{library, topology};
  Topology found{.sockets = reader.groups(HWLOC_OBJ_PACKAGE),
                 .numa_nodes = reader.groups(HWLOC_OBJ_NUMANODE),
                 .l3_caches = reader.groups(HWLOC_OBJ_L3CACHE),
                 .cores = reader.groups(HWLOC_OBJ_CORE)};
  if (found.cores.empty()) found.cores = reader.groups(HWLOC_OBJ_PU);
  for (const Gpu& gpu : accelerators.gpus.value_or(std::vector<Gpu>{})) {
    found.near_gpu.push_back(reader.near(gpu));
  }
  return found;
}

}  // namespace accel::host
