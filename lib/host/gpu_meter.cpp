#include "host/gpu_meter.hpp"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>

#include "base/events.hpp"

namespace accel::host {

/// The state that the meter shares with its thread, which may outlive the meter.
struct GpuMeter::Readings {
  /// Sleeps for `time`, or until a refresh is requested. Returns false once the meter is destroyed.
  bool sleep(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex);
    changed.wait_for(lock, time, [this] { return refresh_requested || closed; });
    refresh_requested = false;
    return !closed;
  }

  void poll(const Nvml& nvml, int count) {
    using namespace std::chrono_literals;
    // Start after a delay, so that a very short job never pays for initialising NVML.
    if (!sleep(200ms) || nvml.call("nvmlInit_v2") != 0) return;
    do {
      for (int index = 0; index < count; ++index) {
        current = index;
        const std::pair reading{now(), read_gpu_state(nvml, index)};
        const std::lock_guard lock(mutex);
        by_index[index] = reading;
      }
      current = -1;
    } while (sleep(1500ms));
  }

  std::mutex mutex;
  std::condition_variable changed;
  bool refresh_requested = false;
  bool closed = false;
  std::atomic<int> current = -1;
  /// For each GPU, the time at which its latest reading began, and the reading.
  std::map<int, std::pair<double, GpuState>> by_index;
};

GpuMeter::GpuMeter(Accelerators accelerators, const Environment& environment)
    : accelerators_(std::move(accelerators)), readings_(std::make_shared<Readings>()) {
  const int count = static_cast<int>(accelerators_.gpus.value().size());
  start_thread(std::bind_front(&Readings::poll, readings_, Nvml(environment), count)).detach();
}

GpuMeter::~GpuMeter() {
  const std::lock_guard lock(readings_->mutex);
  readings_->closed = true;
  readings_->changed.notify_one();
}

void GpuMeter::refresh() const {
  const std::lock_guard lock(readings_->mutex);
  readings_->refresh_requested = true;
  readings_->changed.notify_one();
}

std::optional<GpuState> GpuMeter::state_of(std::string_view entry, double since) const {
  const Gpu* gpu = find_gpu(accelerators_, entry);
  const std::lock_guard lock(readings_->mutex);
  const auto reading = readings_->by_index.find(gpu ? gpu->index : -1);
  if (reading == readings_->by_index.end() || reading->second.first < since) return std::nullopt;
  return reading->second.second;
}

int GpuMeter::reading() const { return readings_->current; }

}  // namespace accel::host
