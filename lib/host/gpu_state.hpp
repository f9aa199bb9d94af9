#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "host/nvml.hpp"

namespace accel::host {

/// One of NVIDIA's GPUs at one moment. What NVML does not tell is -1.
struct GpuState {
  struct User {
    int pid = 0;  ///< As the host numbers it, which a container does not.
    std::int64_t memory = 0;
  };

  double busy = -1;          ///< As a share of the time.
  std::int64_t memory = -1;  ///< Bytes in use, by any process.
  std::int64_t capacity = -1;
  std::int64_t ecc_errors = -1;  ///< Uncorrected ones, since the driver was loaded.
  bool lost = false;
  std::vector<User> users;

  /// "has 3 uncorrected ECC errors"; empty for a GPU that is fit for work.
  std::string damage() const;
  /// "has 71 GiB of its 80 GiB taken by another process (pid 4242)", if a good part is. `own` are
  /// the job's processes, and `before` is what was in use before they started.
  std::string crowding(const std::vector<int>& own, std::int64_t before) const;
};

/// NVML must be initialised. For a GPU that is failing, this may never return.
GpuState read_gpu_state(const Nvml& nvml, int index);

}  // namespace accel::host
