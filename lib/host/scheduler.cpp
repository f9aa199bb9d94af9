#include "host/scheduler.hpp"

namespace accel::host {

std::optional<Scheduler> find_scheduler(const Environment& environment) {
  if (lookup(environment, "SLURM_JOB_ID")) return Scheduler{.name = "Slurm"};
  return std::nullopt;
}

}  // namespace accel::host
