#include "supervise/workers/gpu_watch.hpp"

#include <fmt/format.h>

#include "base/log.hpp"

namespace accel::supervise {
namespace {

constexpr double kTimeToAnswer = 2;
constexpr double kTimeToRelease = 10;

/// Returns the GPU's index or UUID: "3" for "GPU 3".
std::string entry_of(const std::string& device) { return device.substr(device.rfind(' ') + 1); }

}  // namespace

GpuWatch::GpuWatch(asio::io_context& io, const plan::JobSpec& job, const host::Host& host)
    : timer_(io) {
  if (job.devices.kind == plan::DeviceKind::accelerator && host.accelerators.counts(host::nvidia()))
    meter_.emplace(host.accelerators, host.environment);
}

void GpuWatch::add(const std::string& device) {
  const host::Gpu* gpu =
      meter_ ? host::find_gpu(meter_->accelerators(), entry_of(device)) : nullptr;
  if (gpu) baselines_.emplace(entry_of(device), gpu->used);
}

std::optional<host::GpuState> GpuWatch::state_of(const std::string& device) const {
  constexpr double kStale = 10;
  return meter_ ? meter_->state_of(entry_of(device), now() - kStale) : std::nullopt;
}

void GpuWatch::read(std::function<void(const States&)> then) {
  if (baselines_.empty()) return then({});
  const double since = now();
  meter_->refresh();
  await_readings(since, std::move(then));
}

void GpuWatch::await_readings(double since, std::function<void(const States&)> then) {
  States states;
  for (const auto& [entry, baseline] : baselines_) {
    if (const auto state = meter_->state_of(entry, since)) states[entry] = *state;
  }
  if (states.size() == baselines_.size() || now() > since + kTimeToAnswer) return then(states);
  timer_.start(0.002, [this, since, then = std::move(then)] { await_readings(since, then); });
}

void GpuWatch::examine(std::vector<int> pids, std::function<void(const text::Strings&)> then) {
  read([this, pids = std::move(pids), then = std::move(then)](const States& states) {
    text::Strings faults;
    for (const auto& [entry, state] : states) {
      for (const std::string& fault :
           {state.hardware_fault(), state.foreign_memory_use(pids, baselines_[entry])}) {
        if (!fault.empty()) faults.push_back(fmt::format("GPU {} {}", entry, fault));
      }
    }
    if (states.size() < baselines_.size() && meter_->reading() >= 0) {
      faults.push_back(fmt::format("GPU {} has not answered NVML within {}", meter_->reading(),
                                   text::duration(kTimeToAnswer)));
    }
    then(faults);
  });
}

void GpuWatch::await_release(std::function<void()> then) {
  await_release(now() + kTimeToRelease, std::move(then));
}

void GpuWatch::await_release(double deadline, std::function<void()> then) {
  // A GPU counts as free within this margin of its baseline. The margin is smaller than a CUDA
  // context with a model in it, and larger than the swings in a desktop's memory use.
  static constexpr std::int64_t kSlack = 256 << 20;
  read([this, deadline, then = std::move(then)](const States& states) {
    for (const auto& [entry, state] : states) {
      std::int64_t& baseline = baselines_[entry];
      if (state.memory > baseline + kSlack) {
        if (now() < deadline)
          return timer_.start(0.02, [=, this] { await_release(deadline, then); });
        log::warn("GPU {} still has {} in use after {}; restarting anyway", entry,
                  text::bytes(state.memory), text::duration(kTimeToRelease));
      }
      if (state.memory >= 0 && now() >= deadline) baseline = state.memory;
    }
    then();
  });
}

}  // namespace accel::supervise
