#include "host/accelerators.hpp"

#include <glob.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include <fmt/format.h>

#include "base/os/fd.hpp"
#include "host/amd.hpp"
#include "host/cuda_order.hpp"
#include "host/nvml.hpp"

namespace accel::host {
namespace {

constexpr auto kVendors = std::to_array<Vendor>({
    {"GPU", "MULTI_GPU", "CUDA_VISIBLE_DEVICES", "cuda", "/dev/nvidia[0-9]*"},
    {"ROCm GPU", "MULTI_GPU", "HIP_VISIBLE_DEVICES", "hip", "/dev/kfd"},
    {"XPU", "MULTI_XPU", "ZE_AFFINITY_MASK", "xpu", "/sys/class/drm/card*/device"},
    {"NPU", "MULTI_NPU", "ASCEND_RT_VISIBLE_DEVICES", "npu", "/dev/davinci[0-9]*"},
    {"HPU", "MULTI_HPU", "HABANA_VISIBLE_MODULES", "hpu", "/sys/module/habanalabs"},
    {"MLU", "MULTI_MLU", "MLU_VISIBLE_DEVICES", "mlu", "/dev/cambricon_dev*"},
    {"MUSA GPU", "MULTI_MUSA", "MUSA_VISIBLE_DEVICES", "musa", "/dev/mtgpu*"},
    {"SDAA", "MULTI_SDAA", "SDAA_VISIBLE_DEVICES", "sdaa", "/dev/tcaicard*"},
    {"Neuron core", "MULTI_NEURON", "NEURON_RT_VISIBLE_CORES", "neuron", "/dev/neuron[0-9]*"},
});

text::Strings files_matching(const std::string& pattern) {
  glob_t matches{};
  glob(pattern.c_str(), 0, nullptr, &matches);
  text::Strings paths(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  globfree(&matches);
  return paths;
}

/// True if any of `cards` is a discrete Intel GPU. Integrated GPUs, which are always PCI device 2
/// on bus 0, are recorded in `found.passed_over`.
bool has_discrete_intel(const text::Strings& cards, Accelerators& found) {
  bool any = false;
  for (const std::filesystem::path card : cards) {
    std::error_code error;
    const bool intel = exists(card / "tile0", error) || read_file(card / "vendor") == "0x8086\n";
    const bool integrated = canonical(card, error).filename().string().starts_with("0000:00:02.");
    if (intel && integrated) found.passed_over.emplace_back("Intel's integrated GPU");
    any |= intel && !integrated;
  }
  return any;
}

/// True if the machine has a discrete AMD GPU, or if that cannot be ruled out. Integrated GPUs are
/// recorded in `found.passed_over`.
bool has_discrete_amd(const Environment& environment, const std::string& root,
                      Accelerators& found) {
  const auto gpus = read_amd_gpus(environment, root);
  if (!gpus) return true;
  for (const Gpu& gpu : *gpus) {
    if (gpu.integrated) found.passed_over.push_back(gpu.name + ", an integrated GPU");
  }
  return !std::ranges::all_of(*gpus, &Gpu::integrated);
}

/// True if `entry` cannot name a device, such as "-1" or Slurm's "NoDevFiles". A list of visible
/// devices ends at the first such entry.
bool is_invalid_entry(const std::string& entry) {
  return !(entry[0] >= '0' && entry[0] <= '9') && !entry.starts_with("GPU-") &&
         !entry.starts_with("MIG-");
}

/// Expands ranges such as "0-7", which AWS Neuron allows in its list of visible cores.
text::Strings with_ranges_expanded(const text::Strings& entries) {
  constexpr int kMaxCores = 4096;
  text::Strings all;
  for (const std::string& entry : entries) {
    const text::Strings ends = text::split(entry, "-");
    const auto last = std::min<std::int64_t>(text::to_integer(ends.back()).value_or(-1), kMaxCores);
    for (auto core = text::to_integer(ends.front()).value_or(0); core <= last; ++core)
      all.push_back(std::to_string(core));
  }
  return all;
}

void ask_nvml(const Nvml& nvml, Accelerators& found) {
  if (const int status = nvml.call("nvmlInit_v2")) {
    found.nvml_fault = nvml.describe(status);
    return;
  }
  unsigned count = 0;
  if (const int status = nvml.call("nvmlDeviceGetCount_v2", &count)) {
    found.nvml_fault = nvml.describe(status);
  } else {
    found.gpus.emplace();
    for (unsigned index = 0; index < count; ++index) found.gpus->push_back(nvml.gpu(index));
  }
  found.driver = nvml.text("nvmlSystemGetDriverVersion");
  if (int version = 0; nvml.call("nvmlSystemGetCudaDriverVersion", &version) == 0) {
    found.cuda = fmt::format("{}.{}", version / 1000, version % 1000 / 10);
  }
  nvml.call("nvmlShutdown");
}

}  // namespace

const Vendor& nvidia() { return kVendors[0]; }
const Vendor& amd() { return kVendors[1]; }

const Vendor* vendor_of(std::string_view distributed_type) {
  const auto* found = std::ranges::find(kVendors, distributed_type, &Vendor::distributed_type);
  return found == kVendors.end() || found == &nvidia() ? nullptr : found;
}

const Vendor* vendor_in_torch(std::string_view name) {
  const auto* found = std::ranges::find(kVendors, name, &Vendor::torch_name);
  return found == kVendors.end() ? nullptr : found;
}

Accelerators find_accelerators(const Environment& environment, const std::string& root) {
  Accelerators found;
  if (const Nvml nvml(environment); nvml) ask_nvml(nvml, found);
  if (found.gpus && !found.gpus->empty()) {
    found.vendor = &nvidia();
    match_cuda_order(*found.gpus, environment);
    return found;
  }
  for (const Vendor& vendor : kVendors) {
    const text::Strings driver_files = files_matching(root + std::string(vendor.driver_file));
    const bool present = driver_files.empty()         ? false
                         : &vendor == &amd()          ? has_discrete_amd(environment, root, found)
                         : vendor.torch_name == "xpu" ? has_discrete_intel(driver_files, found)
                                                      : true;
    if (!present) continue;
    found.vendor = &vendor;
    if (&vendor != &nvidia())
      found.gpus = &vendor == &amd() ? read_amd_gpus(environment, root) : std::nullopt;
    break;
  }
  if (!files_matching(root + "/dev/accel/accel*").empty() && !found.vendor)
    found.passed_over.emplace_back("an NPU in /dev/accel");
  return found;
}

std::optional<text::Strings> listed_devices(const Vendor& vendor, const Environment& environment) {
  auto variable = environment.find(vendor.visible_devices);
  // For AMD GPUs, fall back on CUDA_VISIBLE_DEVICES, as HIP does if its own variable is not set.
  // Skip it if it equals ROCR_VISIBLE_DEVICES, as under Slurm: that list must be applied only once.
  if (variable == environment.end() && &vendor == &amd()) {
    variable = environment.find(nvidia().visible_devices);
    if (variable != environment.end() && lookup(environment, kRocrDevices) == variable->second)
      return std::nullopt;
  }
  if (variable == environment.end()) return std::nullopt;
  text::Strings entries = text::split(variable->second, ", ");
  entries.erase(std::ranges::find_if(entries, is_invalid_entry), entries.end());
  return vendor.torch_name == "neuron" ? with_ranges_expanded(entries) : entries;
}

std::optional<text::Strings> visible_devices(const Accelerators& found, const Vendor& vendor,
                                             const Environment& environment) {
  auto entries = listed_devices(vendor, environment);
  if (entries && std::set(entries->begin(), entries->end()).size() < entries->size())
    return text::Strings{};  // CUDA treats a list with a repeated entry as an empty list.
  if (!found.counts(vendor)) return entries;
  if (!entries) {
    entries.emplace();
    for (const Gpu& gpu : *found.gpus) {
      if (!gpu.integrated) entries->push_back(std::to_string(gpu.index));
    }
  }
  const bool knows_uuids = std::ranges::none_of(*found.gpus, &std::string::empty, &Gpu::uuid);
  const auto is_missing = [&](const std::string& entry) {
    const bool checkable = text::to_integer(entry) || (knows_uuids && entry.starts_with("GPU-"));
    return checkable && !find_gpu(found, entry);
  };
  entries->erase(std::ranges::find_if(*entries, is_missing), entries->end());
  return entries;
}

const Gpu* find_gpu(const Accelerators& accelerators, std::string_view entry) {
  if (!accelerators.gpus) return nullptr;
  const auto found = std::ranges::find_if(*accelerators.gpus, [&](const Gpu& gpu) {
    return text::to_integer(entry) == gpu.number() || gpu.uuid.starts_with(entry);
  });
  return found == accelerators.gpus->end() ? nullptr : &*found;
}

}  // namespace accel::host
