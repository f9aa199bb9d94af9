#include "rendezvous/coordinator/fence.hpp"

#include <algorithm>

namespace accel::rendezvous {

void Fence::inherit(const Round& round, double until, double host_until) {
  if (!inherited_.insert(round.id).second) return;
  for (int index = 0; index < round.launchers; ++index) add({round.id, index}, until);
  add({round.id, round.store_index}, host_until);
}

double Fence::until() const {
  double latest = 0;
  for (const auto& [group, until] : until_) latest = std::max(latest, until);
  return latest;
}

}  // namespace accel::rendezvous
