#include "rendezvous/coordinator/fence.hpp"

#include <algorithm>

namespace accel::rendezvous {

void Fence::inherit(const Round& round, double until, double host_until) {
  if (!inherited_.insert(round.id).second) return;
  for (int seat = 0; seat < round.launchers; ++seat) add({round.id, seat}, until);
  add({round.id, round.store_seat}, host_until);
}

double Fence::until() const {
  double latest = 0;
  for (const auto& [group, until] : until_) latest = std::max(latest, until);
  return latest;
}

}  // namespace accel::rendezvous
