#include "rendezvous/coordinator/coordinated_job.hpp"

#include <utility>

#include "rendezvous/coordinator/membership.hpp"

namespace accel::rendezvous {

std::string CoordinatedJob::name(const Launcher& launcher) const {
  return is_member(launcher) ? name_of(launcher.join, launcher.index) : name_of(launcher.join);
}

void CoordinatedJob::abort(const JobAborted& reason) {
  if (std::exchange(phase, Phase::over) == Phase::over) return;
  aborted_at = now;
  broadcaster.flush_changes();
  broadcaster.broadcast(reason);
}

}  // namespace accel::rendezvous
