#pragma once

#include <map>
#include <set>
#include <string>

#include "rendezvous/messages.hpp"

namespace accel::rendezvous {

/// One launcher's ranks in one attempt.
struct RankGroup {
  std::string round;  ///< The Round's id.
  int seat = 0;

  auto operator<=>(const RankGroup&) const = default;
};

/// The ranks that may still run on machines with which the coordinator has no contact. A launcher
/// without a store kills its ranks within the heartbeat timeout, so each entry expires.
class Fence {
 public:
  /// The group's ranks may run until that time, unless `remove` is called first.
  void add(const RankGroup& group, double until) { until_[group] = until; }
  void remove(const RankGroup& group) { until_.erase(group); }
  void clear() { until_.clear(); }
  /// Adds all groups of an attempt that another store started. Only the first call for an attempt
  /// counts. That store's host has a deadline of its own.
  void inherit(const Round& round, double until, double host_until);

  /// The time from which none of these ranks runs.
  double until() const;

 private:
  std::map<RankGroup, double> until_;
  std::set<std::string> inherited_;
};

}  // namespace accel::rendezvous
