#include "host/accelerators.hpp"

#include <glob.h>

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "base/text.hpp"
#include "host/nvml.hpp"

namespace accel::host {
namespace {

// The last is for TPUs and whatever else the kernel's accel subsystem drives.
constexpr auto kVendors = std::to_array<Vendor>({
    {"GPU", "MULTI_GPU", "CUDA_VISIBLE_DEVICES", "/dev/nvidia[0-9]*"},
    {"ROCm GPU", "MULTI_GPU", "HIP_VISIBLE_DEVICES", "/dev/kfd"},
    {"XPU", "MULTI_XPU", "ZE_AFFINITY_MASK", "/sys/class/drm/card*/device/tile0"},
    {"NPU", "MULTI_NPU", "ASCEND_RT_VISIBLE_DEVICES", "/dev/davinci[0-9]*"},
    {"HPU", "MULTI_HPU", "HABANA_VISIBLE_MODULES", "/sys/module/habanalabs"},
    {"MLU", "MULTI_MLU", "MLU_VISIBLE_DEVICES", "/dev/cambricon_dev*"},
    {"MUSA GPU", "MULTI_MUSA", "MUSA_VISIBLE_DEVICES", "/dev/mtgpu*"},
    {"SDAA", "MULTI_SDAA", "SDAA_VISIBLE_DEVICES", "/dev/tcaicard*"},
    {"Neuron core", "MULTI_NEURON", "NEURON_RT_VISIBLE_CORES", "/dev/neuron[0-9]*"},
    {"accelerator", "MULTI_GPU", "CUDA_VISIBLE_DEVICES", "/dev/accel*"},
});

bool any_file_matches(std::string_view pattern) {
  glob_t matches{};
  const bool found = glob(std::string(pattern).c_str(), GLOB_NOSORT, nullptr, &matches) == 0;
  globfree(&matches);
  return found;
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

const Vendor& nvidia() { return kVendors.front(); }

const Vendor* vendor_of(std::string_view distributed_type) {
  const auto* found = std::ranges::find(kVendors, distributed_type, &Vendor::distributed_type);
  return found == kVendors.end() || found == &nvidia() ? nullptr : found;
}

Accelerators find_accelerators(const Environment& environment) {
  Accelerators found;
  if (const Nvml nvml(environment); nvml) ask_nvml(nvml, found);
  if (found.gpus && !found.gpus->empty()) {
    found.vendor = &nvidia();
    return found;
  }
  const auto* vendor = std::ranges::find_if(kVendors, any_file_matches, &Vendor::sign);
  if (vendor != kVendors.end()) found.vendor = vendor;
  return found;
}

std::optional<std::vector<std::string>> granted_devices(const Vendor& vendor,
                                                        const Environment& environment) {
  auto variable = environment.find(vendor.visible_devices);
  // ROCm obeys CUDA's variable where its own is not set.
  if (variable == environment.end() && vendor.distributed_type == "MULTI_GPU") {
    variable = environment.find(nvidia().visible_devices);
  }
  if (variable == environment.end()) return std::nullopt;
  text::Strings entries = text::split(variable->second, ", ");
  // The list ends at the first entry that cannot name a device: "-1", or Slurm's "NoDevFiles".
  const auto names_nothing = [](const std::string& entry) {
    return !(entry[0] >= '0' && entry[0] <= '9') && !entry.starts_with("GPU-") &&
           !entry.starts_with("MIG-");
  };
  entries.erase(std::ranges::find_if(entries, names_nothing), entries.end());
  return entries;
}

const Gpu* find_gpu(const Accelerators& accelerators, std::string_view entry) {
  if (!accelerators.gpus) return nullptr;
  const auto found = std::ranges::find_if(*accelerators.gpus, [&](const Gpu& gpu) {
    return text::to_integer(entry) == gpu.index || gpu.uuid.starts_with(entry);
  });
  return found == accelerators.gpus->end() ? nullptr : &*found;
}

}  // namespace accel::host
