#include "supervise/observers/idle_cores.hpp"

#include <algorithm>

#include "base/events.hpp"
#include "host/resources.hpp"

namespace accel::supervise {

double IdleCores::read(double used_by_job) {
  constexpr double kShortestInterval = 2;
  const double elapsed = now() - time_;
  if (elapsed < kShortestInterval) return cores_;
  const double idle_seconds = host::idle_seconds();
  if (time_ > 0) {
    const double within_quota = host::usable_cores() - (used_by_job - used_by_job_) / elapsed;
    cores_ = std::max(std::min((idle_seconds - idle_seconds_) / elapsed, within_quota), 0.0);
  }
  time_ += elapsed;
  idle_seconds_ = idle_seconds;
  used_by_job_ = used_by_job;
  return cores_;
}

}  // namespace accel::supervise
