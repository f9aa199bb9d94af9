#include "host/cuda_order.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "host/probe.hpp"
#include "host/shared_library.hpp"

namespace accel::host {
namespace {

/// Returns the UUID of every GPU in CUDA's default order, one per line and spelled as in NVML. This
/// function initialises the CUDA driver, so it must run in a child process.
std::string list_cuda_uuids() {
  unsetenv("CUDA_VISIBLE_DEVICES");
  unsetenv("CUDA_DEVICE_ORDER");
  const SharedLibrary driver("libcuda.so.1");
  const auto call = [&]<typename... Arguments>(const char* name, Arguments... arguments) {
    auto* function = driver ? driver.find<int(Arguments...)>(name) : nullptr;
    if (!function || function(arguments...) != 0) throw Error(fmt::format("{} failed", name));
  };
  int count = 0;
  call("cuInit", 0U);
  call("cuDeviceGetCount", &count);
  std::string lines;
  for (int number = 0; number < count; ++number) {
    int device = 0;
    std::array<unsigned char, 16> uuid{};
    call("cuDeviceGet", &device, number);
    call("cuDeviceGetUuid", uuid.data(), device);
    lines += "GPU";
    for (std::size_t at = 0; at < uuid.size(); ++at) {
      const bool opens_group = at == 0 || at == 4 || at == 6 || at == 8 || at == 10;
      lines += fmt::format("{}{:02x}", opens_group ? "-" : "", uuid[at]);
    }
    lines += '\n';
  }
  return lines;
}

}  // namespace

void match_cuda_order(std::vector<Gpu>& gpus, const Environment& environment) try {
  constexpr double kTimeToStartDriver = 30;
  const bool one_model =
      std::ranges::adjacent_find(gpus, std::not_equal_to(), &Gpu::name) == gpus.end();
  if (one_model || lookup(environment, "CUDA_DEVICE_ORDER") == "PCI_BUS_ID") return;
  const text::Strings uuids =
      text::split(Probe(kTimeToStartDriver, list_cuda_uuids).answer(), "\n");
  if (!std::ranges::is_permutation(uuids, gpus, {}, {}, &Gpu::uuid)) return;
  for (Gpu& gpu : gpus)
    gpu.cuda_index = static_cast<int>(std::ranges::find(uuids, gpu.uuid) - uuids.begin());
} catch (const Error& error) {
  log::debug("CUDA's order of the GPUs is unknown: {}", error.what());
}

}  // namespace accel::host
