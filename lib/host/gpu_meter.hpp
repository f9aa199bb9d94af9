#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "host/accelerators.hpp"
#include "host/gpu_state.hpp"

namespace accel::host {

/// Reads the state of NVIDIA's GPUs every second or two, on a thread: a call to a GPU that is
/// failing may never return.
class GpuMeter {
 public:
  GpuMeter(Accelerators accelerators, const Environment& environment);
  GpuMeter(const GpuMeter&) = delete;
  GpuMeter& operator=(const GpuMeter&) = delete;
  ~GpuMeter();

  const Accelerators& accelerators() const { return accelerators_; }
  /// Has all of them read now.
  void refresh() const;
  /// For the GPU that `find_gpu` finds. None without a reading that began after `since`.
  std::optional<GpuState> state_of(std::string_view entry, double since) const;
  /// The GPU that is being read, or -1.
  int reading() const;

 private:
  struct Readings;

  Accelerators accelerators_;
  std::shared_ptr<Readings> readings_;
};

}  // namespace accel::host
