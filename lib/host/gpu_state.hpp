// Reads the state of one NVIDIA GPU, and describes faults that would harm a job.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "host/nvml.hpp"

namespace accel::host {

/// The state of one NVIDIA GPU at one moment. A number that NVML does not report is -1.
struct GpuState {
  /// A process that uses the GPU.
  struct User {
    int pid = 0;  ///< The pid on the host, which differs from the pid inside a container.
    std::int64_t memory = 0;
  };

  double busy = -1;          ///< The share of time for which the GPU was busy, from 0 to 1.
  std::int64_t memory = -1;  ///< Bytes in use, by any process.
  std::int64_t capacity = -1;
  std::int64_t ecc_errors = -1;  ///< Uncorrected ECC errors since the driver was loaded.
  bool lost = false;
  std::vector<User> users;

  /// Describes a hardware fault, as in "has had 3 uncorrected ECC errors ...". Empty for a healthy
  /// GPU.
  std::string hardware_fault() const;
  /// If other processes use at least a quarter of the GPU's memory, returns a text such as "has 71
  /// GiB of its 80 GiB taken by another process (pid 4242)"; otherwise an empty string. `own` lists
  /// the job's pids, and `before` is the memory that was in use before the job started.
  std::string foreign_memory_use(const std::vector<int>& own, std::int64_t before) const;
};

/// Reads the GPU with this NVML index. NVML must be initialised. The call may never return for a
/// failing GPU.
GpuState read_gpu_state(const Nvml& nvml, int index);

}  // namespace accel::host
