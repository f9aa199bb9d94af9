// Polls the load, memory and health of NVIDIA GPUs in the background.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "host/accelerators.hpp"
#include "host/gpu_state.hpp"

namespace accel::host {

/// Reads the state of all NVIDIA GPUs every second or two. It uses a thread of its own, because an
/// NVML call to a failing GPU may never return.
class GpuMeter {
 public:
  GpuMeter(Accelerators accelerators, const Environment& environment);
  GpuMeter(const GpuMeter&) = delete;
  GpuMeter& operator=(const GpuMeter&) = delete;
  ~GpuMeter();

  const Accelerators& accelerators() const { return accelerators_; }
  /// Asks the thread to read all GPUs now, and returns without waiting.
  void refresh() const;
  /// Returns the latest state of the GPU that `entry` names by its number or the start of its UUID.
  /// Returns nullopt if no reading began after the time `since`.
  std::optional<GpuState> state_of(std::string_view entry, double since) const;
  /// Returns the index of the GPU that the thread is reading right now, or -1.
  int reading() const;

 private:
  struct Readings;

  Accelerators accelerators_;
  std::shared_ptr<Readings> readings_;
};

}  // namespace accel::host
