#pragma once

#include <array>
#include <optional>
#include <set>
#include <vector>

#include "protocol/notice.hpp"

namespace accel::rendezvous {

using protocol::Idleness;
using protocol::Notice;

/// What the launchers of one attempt have said, by their seats. No call takes longer with more.
class RoundState {
 public:
  explicit RoundState(int launchers = 0);

  /// Whether nobody has said the same before, so that it is worth passing on.
  bool is_new(const Notice& notice) { return said_.emplace(notice.kind, notice.signal).second; }
  /// Whether nothing has happened that ends the attempt.
  bool is_calm() const { return said_.empty() && running_ == std::ssize(seats_); }

  void set_idleness(int seat, Idleness idleness);
  /// The least idleness of those that still have ranks, if it has changed. A survey then begins.
  std::optional<Idleness> new_idleness();
  /// Whether that completes the survey.
  bool share(int seat);

  /// False if it had already.
  bool conclude(int seat);
  bool all_concluded() const { return running_ == 0; }

 private:
  struct Seat {
    Idleness idleness = Idleness::moving;
    int shared_in = -1;
    bool concluded = false;
  };

  int& count_of(Idleness idleness) { return idle_.at(static_cast<std::size_t>(idleness)); }

  std::vector<Seat> seats_;
  std::set<std::pair<Notice::Kind, int>> said_;
  int running_;
  std::array<int, 3> idle_;
  Idleness least_ = Idleness::moving;
  int survey_ = 0;
  int shared_ = 0;
};

}  // namespace accel::rendezvous
