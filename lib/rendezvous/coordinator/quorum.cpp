#include "rendezvous/coordinator/quorum.hpp"

#include <algorithm>
#include <set>

namespace accel::rendezvous {

std::vector<int> quorum(std::span<const Candidate> candidates, const Limits& limits,
                        const Timing& timing) {
  std::vector<int> ready;
  std::set<int> requested;
  int trusted = 0;
  bool survivor_expected = false;
  bool any_expected = false;
  for (int index = 0; const Candidate& each : candidates) {
    if (each.state == Candidate::State::ready) {
      ready.push_back(index);
      requested.insert(each.requested_index);
      trusted += !each.suspect;
    } else if (each.state == Candidate::State::expected) {
      any_expected = true;
      survivor_expected |= each.held_index.has_value();
    }
    ++index;
  }
  if (std::ssize(ready) < limits.min_machines || timing.now < timing.fenced_until) return {};
  const bool full = trusted >= limits.max_machines;
  if (survivor_expected || (any_expected && !full)) return {};
  const bool more_may_come = timing.absent ? *timing.absent > 0 : !full;
  if (more_may_come && timing.now < timing.enough_since + limits.last_call) return {};

  // The last attempt's launchers keep their order. Newcomers follow in the order of their machine
  // ranks if those are all different, and otherwise in order of arrival.
  const bool by_request = requested.size() == ready.size();
  const auto order = [&](int index) {
    const Candidate& each = candidates[index];
    return std::pair(!each.held_index,
                     each.held_index.value_or(by_request ? each.requested_index : index));
  };
  // If too many launchers are ready, first leave out those that caused two failures in a row.
  std::ranges::sort(ready, {},
                    [&](int index) { return std::pair(candidates[index].suspect, order(index)); });
  ready.resize(std::min<std::size_t>(ready.size(), limits.max_machines));
  std::ranges::sort(ready, {}, order);
  return ready;
}

}  // namespace accel::rendezvous
