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

/// What NVML says of the GPUs of this machine's ranks. Without NVML, it answers at once.
class GpuWatch {
 public:
  GpuWatch(asio::io_context& io, const plan::JobSpec& job, const host::Host& host);

  /// Notes that a rank runs on `device`, as RankPlan words that.
  void add(const std::string& device);
  /// None without a recent reading.
  std::optional<host::GpuState> state_of(const std::string& device) const;

  /// Gives a line for each thing that is wrong with a GPU, once the ranks with these pids are gone.
  void examine(std::vector<int> pids, std::function<void(const text::Strings&)> then);
  /// The driver frees a process's memory some time after its end. Waits a bounded time for that.
  void await_release(std::function<void()> then);
  void cancel() { timer_.cancel(); }

 private:
  using States = std::map<std::string, host::GpuState>;

  /// Gives fresh readings, without those of GPUs that have not answered in time.
  void read(std::function<void(const States&)> then);
  void await_readings(double since, std::function<void(const States&)> then);
  void await_release(double deadline, std::function<void()> then);

  std::optional<host::GpuMeter> meter_;
  /// By a GPU's entry, the bytes in use that are not the job's.
  std::map<std::string, std::int64_t> baselines_;
  Timer timer_;
};

}  // namespace accel::supervise
