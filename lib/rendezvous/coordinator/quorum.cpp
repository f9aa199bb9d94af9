#include "rendezvous/coordinator/quorum.hpp"

#include <algorithm>
#include <set>

namespace accel::rendezvous {

std::vector<int> quorum(std::span<const Candidate> candidates, const Limits& limits,
                        const Moment& moment) {
  std::vector<int> ready;
  std::set<int> wishes;
  int trusted = 0;
  bool survivor_expected = false;
  bool any_expected = false;
  for (int index = 0; const Candidate& each : candidates) {
    if (each.state == Candidate::State::ready) {
      ready.push_back(index);
      wishes.insert(each.wish);
      trusted += !each.suspect;
    } else if (each.state == Candidate::State::expected) {
      any_expected = true;
      survivor_expected |= each.seat.has_value();
    }
    ++index;
  }
  if (std::ssize(ready) < limits.min_machines || moment.now < moment.fenced_until) return {};
  const bool full = trusted >= limits.most;
  if (survivor_expected || (any_expected && !full)) return {};
  const bool more_may_come = moment.absent ? *moment.absent > 0 : !full;
  if (more_may_come && moment.now < moment.enough_since + limits.last_call) return {};

  // Survivors keep their order. Others follow by their machine ranks if those are all different.
  const bool by_wish = wishes.size() == ready.size();
  const auto order = [&](int index) {
    const Candidate& each = candidates[index];
    return std::pair(!each.seat, each.seat.value_or(by_wish ? each.wish : index));
  };
  std::ranges::sort(ready, {},
                    [&](int index) { return std::pair(candidates[index].suspect, order(index)); });
  ready.resize(std::min<std::size_t>(ready.size(), limits.most));
  std::ranges::sort(ready, {}, order);
  return ready;
}

}  // namespace accel::rendezvous
