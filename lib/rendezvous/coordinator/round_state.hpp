// Counts what the launchers of one attempt have reported: notices, idleness and outcomes.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <vector>

#include "rendezvous/protocol_names.hpp"

namespace accel::rendezvous {

/// Launchers are named by their index in the attempt. No call gets slower with more launchers.
class RoundState {
 public:
  explicit RoundState(int launchers = 0);

  /// Records a notice. Returns true if it is the first of its kind, and so worth broadcasting.
  bool add_notice(const Notice& notice) {
    return notices_.emplace(notice.kind, notice.signal).second;
  }
  /// True if no notice has announced the attempt's end, and every launcher still has ranks.
  bool is_undisturbed() const { return notices_.empty() && running_ == std::ssize(members_); }

  void set_idleness(int index, Idleness idleness);
  /// Returns the whole job's idleness if it has changed since the last call. That is the least
  /// idleness of any launcher that still has ranks. Each change starts a new hang check.
  std::optional<Idleness> new_idleness();
  /// Records that a launcher has shared its outcome so far for the current hang check. Returns true
  /// if it was the last launcher to do so.
  bool share(int index);

  /// Records that a launcher's ranks have ended. Returns false if that was already known.
  bool conclude(int index);
  bool all_concluded() const { return running_ == 0; }

 private:
  struct Member {
    Idleness idleness = Idleness::moving;
    int shared_in = -1;  ///< The last hang check for which the launcher shared its outcome.
    bool concluded = false;
  };

  int& count_of(Idleness idleness) { return idle_.at(static_cast<std::size_t>(idleness)); }

  std::vector<Member> members_;
  std::set<std::pair<Notice::Kind, int>> notices_;  ///< The kind and signal of each notice so far.
  int running_;                                     ///< How many launchers have not concluded.
  std::array<int, 3> idle_;  ///< How many of those launchers are at each level of Idleness.
  Idleness job_idleness_ = Idleness::moving;
  int hang_check_ = 0;  ///< The number of the current hang check.
  int shared_ = 0;      ///< How many running launchers have shared their outcome for that check.
};

}  // namespace accel::rendezvous
