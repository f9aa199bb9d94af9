#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "host/accelerators.hpp"

namespace accel::host {

/// What NVML does not tell is -1.
struct GpuLoad {
  double busy = -1;          ///< As a share of the time.
  std::int64_t memory = -1;  ///< Bytes in use, by any process.
};

/// Reads the load of the GPUs every second or two, on a thread: a call to a GPU that is failing may
/// never return.
class GpuMeter {
 public:
  GpuMeter(Accelerators accelerators, const Environment& environment);

  /// For the GPU that `find_gpu` finds. None without a recent reading.
  std::optional<GpuLoad> load_of(std::string_view entry) const;

 private:
  struct Readings;

  Accelerators accelerators_;
  std::shared_ptr<Readings> readings_;
};

}  // namespace accel::host
