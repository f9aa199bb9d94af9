// Holds the next attempt back while ranks may still run on machines that are out of contact.
//
// Keeping such machines from doing harm, as by writing the same checkpoint, is known as fencing.
#pragma once

#include <map>
#include <set>
#include <string>

#include "rendezvous/protocol_names.hpp"

namespace accel::rendezvous {

/// Names the ranks of one launcher in one attempt.
struct RankGroup {
  std::string round_id;
  int index = 0;  ///< The launcher's index in that attempt.

  auto operator<=>(const RankGroup&) const = default;
};

/// Lists the ranks that may still run on machines that are out of contact. Every entry expires, as
/// a launcher that has lost the store kills its ranks within the heartbeat timeout (see RankLease).
class Fence {
 public:
  /// Records that the group's ranks may run until the time `until`.
  void add(const RankGroup& group, double until) { until_[group] = until; }
  /// Forgets the group, because its launcher is in contact again.
  void remove(const RankGroup& group) { until_.erase(group); }
  void clear() { until_.clear(); }
  /// Records that all ranks of `round`, an attempt that an earlier store started, may run until
  /// `until`, or on that store's own host until `host_until`. Repeats for one attempt do nothing.
  void inherit(const Round& round, double until, double host_until);

  /// Returns the time by which all listed ranks have certainly ended.
  double until() const;

 private:
  std::map<RankGroup, double> until_;
  std::set<std::string> inherited_;  ///< The ids of the rounds that `inherit` has seen.
};

}  // namespace accel::rendezvous
