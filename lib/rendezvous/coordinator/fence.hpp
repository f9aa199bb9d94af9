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

/// Lists the ranks that are unaccounted for. A launcher that has lost the store kills its ranks
/// within the heartbeat timeout (see RankLease), so every entry expires.
class Fence {
 public:
  /// Records that the group's ranks may run until the time `until`.
  void add(const RankGroup& group, double until) { until_[group] = until; }
  /// Forgets the group, because its launcher is in contact again.
  void remove(const RankGroup& group) { until_.erase(group); }
  void clear() { until_.clear(); }
  /// Adds all groups of an attempt that another store started. The group of that store's host gets
  /// `host_until` instead of `until`. Later calls for the same attempt do nothing.
  void inherit(const Round& round, double until, double host_until);

  /// Returns the time by which all listed ranks have certainly ended.
  double until() const;

 private:
  std::map<RankGroup, double> until_;
  std::set<std::string> inherited_;  ///< The ids of the rounds that `inherit` has seen.
};

}  // namespace accel::rendezvous
