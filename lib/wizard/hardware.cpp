#include "wizard/hardware.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>

namespace accel::wizard {
namespace {

using text::Strings;

/// Returns the devices that a job with these `gpu_ids` would use, spelled as in
/// CUDA_VISIBLE_DEVICES or the vendor's equivalent; nullopt if they are unknown.
std::optional<Strings> devices_in_use(const host::Host& host, const Strings& gpu_ids) {
  const host::Accelerators& found = host.accelerators;
  if (gpu_ids != Strings{"all"}) return gpu_ids;
  if (!found.vendor) return std::nullopt;
  return host::visible_devices(found, *found.vendor, host.environment);
}

}  // namespace

std::vector<host::Gpu> gpus_in_use(const host::Host& host, const Strings& gpu_ids) {
  std::vector<host::Gpu> gpus;
  for (const std::string& id : devices_in_use(host, gpu_ids).value_or(Strings{})) {
    if (const host::Gpu* gpu = host::find_gpu(host.accelerators, id)) gpus.push_back(*gpu);
  }
  return gpus;
}

std::optional<int> device_count(const host::Host& host, const Strings& gpu_ids) {
  const auto devices = devices_in_use(host, gpu_ids);
  return devices ? std::optional<int>(devices->size()) : std::nullopt;
}

std::string describe_hardware(const host::Host& host) {
  const host::Accelerators& found = host.accelerators;
  std::map<std::string, int> models;
  for (const host::Gpu& gpu : gpus_in_use(host, {"all"})) {
    const std::string name = text::printable(gpu.name);
    ++models[gpu.compute_major == 0
                 ? name
                 : fmt::format("{} ({}, compute {}.{})", name, text::bytes(gpu.memory),
                               gpu.compute_major, gpu.compute_minor)];
  }
  Strings parts;
  for (const auto& [model, count] : models) parts.push_back(fmt::format("{} × {}", count, model));
  if (parts.empty() && found.vendor) {
    const auto count = device_count(host, {"all"});
    parts.push_back(count ? text::count(*count, found.vendor->label) + " visible"
                          : fmt::format("{}s that accel cannot count", found.vendor->label));
  } else if (parts.empty()) {
    parts.push_back(found.nvml_fault.empty() ? "no GPU found"
                                             : "no GPU found (NVML: " + found.nvml_fault + ")");
  }
  parts.push_back(text::count(host.cores, "core"));
  return text::join(parts, ", ");
}

config::Config propose(const host::Host& host) {
  const std::vector<host::Gpu> gpus = gpus_in_use(host, {"all"});
  const bool bf16 = lookup(host.environment, "PJRT_DEVICE") == "TPU" ||
                    (!gpus.empty() && std::ranges::all_of(gpus, &host::Gpu::has_bf16));
  config::Config setup;
  setup.set("mixed_precision", {bf16 ? "bf16" : "no"}, {config::Source::detected, "detected"});
  return setup;
}

}  // namespace accel::wizard
