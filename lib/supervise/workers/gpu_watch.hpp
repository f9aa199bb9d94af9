// Reads the state of the ranks' GPUs through NVML, for status, failure reports and restarts.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/events.hpp"
#include "host/gpu_meter.hpp"
#include "host/host.hpp"
#include "plan/job.hpp"

namespace accel::supervise {

/// Without NVML, every callback is called at once, with nothing to report.
class GpuWatch {
 public:
  GpuWatch(asio::io_context& io, const plan::JobSpec& job, const host::Host& host);

  /// Starts watching the GPU of a rank. `device` is that rank's RankPlan::device, such as "GPU 3".
  void add(const std::string& device);
  /// Returns the GPU's latest reading, or nothing if there is no recent one.
  std::optional<host::GpuState> state_of(const std::string& device) const;

  /// Calls `then` with a line for each GPU problem, such as ECC errors or memory that other
  /// programs hold. Call it after the ranks have exited. `pids` are theirs, so that their memory is
  /// not blamed.
  void examine(std::vector<int> pids, std::function<void(const text::Strings&)> then);
  /// Calls `then` once the last attempt's GPU memory is free, or after a timeout. The driver frees
  /// a process's memory only some time after the process has exited.
  void await_release(std::function<void()> then);
  void cancel() { timer_.cancel(); }

 private:
  using States = std::map<std::string, host::GpuState>;

  /// Calls `then` with fresh readings. A GPU that does not answer in time is left out.
  void read(std::function<void(const States&)> then);
  void await_readings(double since, std::function<void(const States&)> then);
  void await_release(double deadline, std::function<void()> then);

  std::optional<host::GpuMeter> meter_;
  /// The bytes that other programs use on each GPU, by the GPU's entry in CUDA_VISIBLE_DEVICES.
  std::map<std::string, std::int64_t> baselines_;
  Timer timer_;
};

}  // namespace accel::supervise
