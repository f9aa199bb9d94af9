#include "rendezvous/coordinator/round_state.hpp"

#include <algorithm>
#include <utility>

namespace accel::rendezvous {

RoundState::RoundState(int launchers) : seats_(launchers), running_(launchers), idle_{launchers} {}

void RoundState::set_idleness(int seat, Idleness idleness) {
  if (seats_[seat].concluded) return;
  --count_of(std::exchange(seats_[seat].idleness, idleness));
  ++count_of(idleness);
}

std::optional<Idleness> RoundState::new_idleness() {
  const auto first = std::ranges::find_if(idle_, [](int count) { return count > 0; });
  const auto least = static_cast<Idleness>(first - idle_.begin());
  if (all_concluded() || std::exchange(least_, least) == least) return std::nullopt;
  ++survey_;
  shared_ = 0;
  return least;
}

bool RoundState::share(int seat) {
  if (seats_[seat].concluded || std::exchange(seats_[seat].shared_in, survey_) == survey_)
    return false;
  return ++shared_ == running_;
}

bool RoundState::conclude(int seat) {
  if (std::exchange(seats_[seat].concluded, true)) return false;
  --count_of(seats_[seat].idleness);
  shared_ -= seats_[seat].shared_in == survey_;
  --running_;
  return true;
}

}  // namespace accel::rendezvous
