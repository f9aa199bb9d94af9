// Tracks, for one run of the job's ranks, which launchers have reported a failure or a stop, have
// ranks that make no progress, or have finished.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <vector>

#include "rendezvous/protocol_names.hpp"

namespace accel::rendezvous {

/// The methods take a launcher's index in the attempt. None gets slower with more launchers.
class RoundState {
 public:
  explicit RoundState(int launchers = 0);

  /// Records a launcher's Notice, such as that a rank has failed. Returns true if it is the first
  /// with its kind and signal, and so worth broadcasting.
  bool add_notice(const Notice& notice) {
    return notices_.emplace(notice.kind, notice.signal).second;
  }
  /// True if no notice has announced the attempt's end, and every launcher still has ranks.
  bool is_undisturbed() const { return notices_.empty() && running_ == std::ssize(members_); }

  void set_idleness(int index, Idleness idleness);
  /// Returns the job's Idleness (moving, or past the hang warning or timeout) if it has changed
  /// since the last call. That is the lowest level of any launcher that still has ranks. Each
  /// change starts a new hang check, for which the launchers must call `share` again.
  std::optional<Idleness> new_idleness();
  /// Records that a launcher has stored the state of its ranks, so that the current hang can be
  /// explained. Returns true if it was the last running launcher to do so.
  bool share(int index);

  /// Records that a launcher's ranks have ended. Returns false if that was already known.
  bool conclude(int index);
  bool all_concluded() const { return running_ == 0; }

 private:
  struct Member {
    Idleness idleness = Idleness::moving;
    int shared_in = -1;  ///< The value of `hang_check_` at the launcher's last `share`.
    bool concluded = false;
  };

  int& count_of(Idleness idleness) { return idle_.at(static_cast<std::size_t>(idleness)); }

  std::vector<Member> members_;
  std::set<std::pair<Notice::Kind, int>> notices_;  ///< The kind and signal of each notice so far.
  int running_;                                     ///< How many launchers have not concluded.
  std::array<int, 3> idle_;  ///< How many of those launchers are at each level of Idleness.
  Idleness job_idleness_ = Idleness::moving;
  int hang_check_ = 0;  ///< Counts the changes of `job_idleness_`.
  int shared_ = 0;      ///< How many running launchers have called `share` at this `hang_check_`.
};

}  // namespace accel::rendezvous
