#include "rendezvous/coordinator/launchers.hpp"

#include <algorithm>
#include <utility>

namespace accel::rendezvous {

Launcher& Launchers::add(const std::string& token, const Join& join, double now) {
  Launcher& launcher = all_.emplace_back(token, join, now);
  by_token_[token] = std::prev(all_.end());
  if (!join.c10d) by_machine_rank_.try_emplace(join.requested_index, &launcher);
  return launcher;
}

void Launchers::remove(Launcher& launcher) {
  const int machine_rank = launcher.join.requested_index;
  if (holder_of(machine_rank) == &launcher) by_machine_rank_.erase(machine_rank);
  // These two calls take the launcher out of the counts.
  set_state(launcher, Launcher::State::unfit);
  set_duplicate(launcher, std::nullopt);
  all_.erase(by_token_.extract(launcher.token).mapped());
}

Launcher* Launchers::find(const std::string& token) {
  const auto found = by_token_.find(token);
  return found == by_token_.end() ? nullptr : &*found->second;
}

Launcher* Launchers::holder_of(int machine_rank) const {
  const auto found = by_machine_rank_.find(machine_rank);
  return found == by_machine_rank_.end() ? nullptr : found->second;
}

void Launchers::set_state(Launcher& launcher, Launcher::State state) {
  const Launcher::State before = std::exchange(launcher.state, state);
  expected_ += (state == Launcher::State::expected) - (before == Launcher::State::expected);
  ready_ += (state == Launcher::State::ready) - (before == Launcher::State::ready);
}

std::optional<StoreMessage> Launchers::set_duplicate(Launcher& launcher,
                                                     std::optional<StoreMessage> join) {
  duplicates_ += join.has_value() - launcher.duplicate.has_value();
  return std::exchange(launcher.duplicate, std::move(join));
}

int Launchers::count_fit() const {
  return static_cast<int>(std::ranges::count_if(
      all_, [](const Launcher& each) { return each.state != Launcher::State::unfit; }));
}

}  // namespace accel::rendezvous
