#include "rendezvous/coordinator/round_state.hpp"

#include <algorithm>
#include <utility>

namespace accel::rendezvous {

RoundState::RoundState(int launchers)
    : members_(launchers), running_(launchers), idle_{launchers} {}

void RoundState::set_idleness(int index, Idleness idleness) {
  if (members_[index].concluded) return;
  --count_of(std::exchange(members_[index].idleness, idleness));
  ++count_of(idleness);
}

std::optional<Idleness> RoundState::new_idleness() {
  const auto first = std::ranges::find_if(idle_, [](int count) { return count > 0; });
  const auto least = static_cast<Idleness>(first - idle_.begin());
  if (all_concluded() || std::exchange(job_idleness_, least) == least) return std::nullopt;
  ++hang_check_;
  shared_ = 0;
  return least;
}

bool RoundState::share(int index) {
  if (members_[index].concluded ||
      std::exchange(members_[index].shared_in, hang_check_) == hang_check_)
    return false;
  return ++shared_ == running_;
}

bool RoundState::conclude(int index) {
  if (std::exchange(members_[index].concluded, true)) return false;
  --count_of(members_[index].idleness);
  shared_ -= members_[index].shared_in == hang_check_;
  --running_;
  return true;
}

}  // namespace accel::rendezvous
