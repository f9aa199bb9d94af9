#include "host/gpu_meter.hpp"

#include <chrono>
#include <map>
#include <mutex>
#include <thread>

#include "base/events.hpp"
#include "host/nvml.hpp"

namespace accel::host {
namespace {

GpuLoad read_load(const Nvml& nvml, unsigned index) {
  GpuLoad load;
  Nvml::Device device = nullptr;
  if (nvml.call("nvmlDeviceGetHandleByIndex_v2", index, &device) != 0) return load;
  if (Nvml::Utilization use{}; nvml.call("nvmlDeviceGetUtilizationRates", device, &use) == 0) {
    load.busy = use.gpu / 100.0;
  }
  if (Nvml::Memory memory{}; nvml.call("nvmlDeviceGetMemoryInfo", device, &memory) == 0) {
    load.memory = static_cast<std::int64_t>(memory.used);
  }
  return load;
}

}  // namespace

struct GpuMeter::Readings {
  std::mutex mutex;
  std::map<int, std::pair<double, GpuLoad>> by_index;  ///< With the time.
};

GpuMeter::GpuMeter(Accelerators accelerators, const Environment& environment)
    : accelerators_(std::move(accelerators)), readings_(std::make_shared<Readings>()) {
  const Nvml nvml(environment);
  if (!nvml || !accelerators_.gpus) return;
  std::thread([nvml, count = accelerators_.gpus->size(), weak = std::weak_ptr(readings_)] {
    using namespace std::chrono_literals;
    std::this_thread::sleep_for(200ms);  // A job that ends at once does without.
    if (nvml.call("nvmlInit_v2") != 0) return;
    for (; const auto readings = weak.lock(); std::this_thread::sleep_for(1500ms)) {
      for (unsigned index = 0; index < count; ++index) {
        const GpuLoad load = read_load(nvml, index);
        const std::lock_guard lock(readings->mutex);
        readings->by_index[static_cast<int>(index)] = {now(), load};
      }
    }
  }).detach();
}

std::optional<GpuLoad> GpuMeter::load_of(std::string_view entry) const {
  constexpr double kStale = 10;
  const Gpu* gpu = find_gpu(accelerators_, entry);
  const std::lock_guard lock(readings_->mutex);
  const auto reading = readings_->by_index.find(gpu ? gpu->index : -1);
  if (reading == readings_->by_index.end() || now() - reading->second.first > kStale)
    return std::nullopt;
  return reading->second.second;
}

}  // namespace accel::host
