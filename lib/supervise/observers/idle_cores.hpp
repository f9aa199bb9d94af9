// Measures how many of the cores that a job may use are idle, and so could run loader workers.
#pragma once

namespace accel::supervise {

class IdleCores {
 public:
  /// Returns the mean since an earlier call, or -1 at the first call. `used_by_job` is the CPU time
  /// that the job's processes have used so far, which counts against a container's quota.
  double read(double used_by_job);

 private:
  double time_ = 0;
  double idle_seconds_ = 0;
  double used_by_job_ = 0;
  double cores_ = -1;
};

}  // namespace accel::supervise
