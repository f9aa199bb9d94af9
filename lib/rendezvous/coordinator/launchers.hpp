// The coordinator's list of the launchers that are present, and what it knows about each of them.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>

#include "rendezvous/coordinator/fence.hpp"
#include "rendezvous/coordinator/quorum.hpp"
#include "rendezvous/protocol_names.hpp"

namespace accel::rendezvous {

struct Launcher {
  using State = Candidate::State;

  std::string token;
  Join join;
  double last_seen = 0;             ///< When the launcher's latest message arrived.
  State state = State::arriving;    ///< Change this only through Launchers::set_state.
  int port = 0;                     ///< Reserved on its machine for the ranks' TCPStore.
  std::string fault;                ///< Why it failed its health check; empty if it did not.
  std::optional<int> last_attempt;  ///< The latest attempt in which the launcher took part.
  int index = 0;                    ///< The launcher's index in `last_attempt`.
  int failures_caused = 0;  ///< How many attempts in a row have failed because of this launcher.
  bool announced_as_spare = false;  ///< True once the user has been told that it waits as a spare.
  std::optional<RankGroup> ranks;   ///< Set until the launcher says that its ranks have ended.
  std::int64_t next_broadcast = 0;  ///< The launcher has read all broadcasts before this one.
  /// The Join of a second launcher that claims the same machine rank. That launcher is turned away
  /// if this one sends another message, and takes its place if this one is lost. Change this only
  /// through Launchers::set_duplicate.
  std::optional<StoreMessage> duplicate;
};

/// Holds the launchers in order of arrival, so the store's host comes first. It keeps counts and
/// indexes, so that handling one message does not have to look at every launcher.
class Launchers {
 public:
  Launcher& add(const std::string& token, const Join& join, double now);
  void remove(Launcher& launcher);

  /// Returns the launcher that has this token, or null.
  Launcher* find(const std::string& token);
  /// Returns the launcher that has claimed this machine rank under the static backend, or null.
  Launcher* holder_of(int machine_rank) const;

  void set_state(Launcher& launcher, Launcher::State state);
  /// Replaces the launcher's `duplicate`, and returns the previous value.
  std::optional<StoreMessage> set_duplicate(Launcher& launcher, std::optional<StoreMessage> join);

  int size() const { return static_cast<int>(all_.size()); }
  int ready() const { return ready_; }
  int expected() const { return expected_; }
  /// Returns how many launchers have not failed their health check.
  int count_fit() const;
  /// True if two launchers claim one machine rank, and it is not yet known which keeps it.
  bool has_duplicates() const { return duplicates_ > 0; }

  auto begin() { return all_.begin(); }
  auto end() { return all_.end(); }
  auto begin() const { return all_.begin(); }
  auto end() const { return all_.end(); }

 private:
  std::list<Launcher> all_;
  std::map<std::string, std::list<Launcher>::iterator> by_token_;
  std::map<int, Launcher*> by_machine_rank_;
  int ready_ = 0;
  int expected_ = 0;
  int duplicates_ = 0;
};

}  // namespace accel::rendezvous
