#include "host/amd.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <map>

#include <fmt/format.h>

#include "base/os/fd.hpp"

namespace accel::host {
namespace {

/// The gfx_target_version of each GPU that is integrated in a Ryzen CPU. The kernel lists these
/// GPUs just like discrete cards.
constexpr auto kIntegratedTargets = std::to_array<std::uint64_t>(
    {80001, 90002, 90012, 100303, 100305, 100306, 100307, 110003, 110500, 110501, 110502, 110503});

using Properties = std::map<std::string, std::uint64_t>;

/// Reads the "properties" file in `folder`. Empty for a GPU that this process's cgroup may not
/// access.
Properties properties_in(const std::filesystem::path& folder) {
  const text::Strings words = text::split(read_file(folder / "properties").value_or(""), " \n");
  Properties properties;
  for (std::size_t at = 0; at + 1 < words.size(); at += 2) {
    const std::string& value = words[at + 1];
    std::from_chars(value.data(), value.data() + value.size(), properties[words[at]]);
  }
  return properties;
}

Gpu describe_node(Properties& node, const std::filesystem::path& folder) {
  const std::uint64_t target = node["gfx_target_version"];
  const std::uint64_t location = node["location_id"];
  return {
      .name = fmt::format("AMD gfx{}{:x}{:x}", target / 10000, target / 100 % 100, target % 100),
      .uuid = node["unique_id"] != 0 ? fmt::format("GPU-{:016x}", node["unique_id"]) : "",
      .pci_address = fmt::format("{:08X}:{:02X}:{:02X}.{:X}", node["domain"], location >> 8,
                                 location >> 3 & 31, location & 7),
      .memory = properties_in(folder / "mem_banks/0")["size_in_bytes"],
      .integrated = std::ranges::count(kIntegratedTargets, target) > 0};
}

std::optional<std::vector<Gpu>> read_topology_nodes(const std::filesystem::path& root) {
  std::error_code error;
  const std::filesystem::path nodes = root / "sys/class/kfd/kfd/topology/nodes";
  if (!exists(nodes, error)) return std::nullopt;
  std::vector<Gpu> gpus;
  for (int number = 0; exists(nodes / std::to_string(number), error); ++number) {
    const std::filesystem::path folder = nodes / std::to_string(number);
    Properties node = properties_in(folder);
    // Skip a GPU whose device file is missing: a container may have been given only some of the
    // GPUs.
    const auto device = root / fmt::format("dev/dri/renderD{}", node["drm_render_minor"]);
    const bool withheld = exists(device.parent_path(), error) && !exists(device, error);
    if (node["simd_count"] == 0 || withheld) continue;
    gpus.push_back(describe_node(node, folder));
    gpus.back().index = static_cast<int>(gpus.size()) - 1;
  }
  return gpus;
}

}  // namespace

std::optional<std::vector<Gpu>> read_amd_gpus(const Environment& environment,
                                              const std::string& root) {
  const Accelerators all{.gpus = read_topology_nodes(root + "/")};
  const auto listed = listed_devices({.visible_devices = kRocrDevices}, environment);
  if (!listed) return all.gpus;
  std::vector<Gpu> visible;
  for (const std::string& entry : *listed) {
    const Gpu* gpu = find_gpu(all, entry);
    if (all.gpus && !gpu) break;
    visible.push_back(gpu ? *gpu : Gpu{.name = "AMD GPU"});
    visible.back().index = static_cast<int>(visible.size()) - 1;
    // The user listed this GPU explicitly, so it must not be skipped.
    visible.back().integrated = false;
  }
  return visible;
}

}  // namespace accel::host
