// The part of the coordinator that starts each attempt (one run of the job's ranks). It collects
// the launchers' offers to take part, chooses among them, and tells each chosen one its ranks.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "rendezvous/coordinator/coordinated_job.hpp"
#include "rendezvous/coordinator/running_attempt.hpp"

namespace accel::rendezvous {

class AttemptStarter {
 public:
  /// Returns true if the connection of the launcher with this token is known to have closed.
  using HasClosed = std::function<bool(const std::string& token)>;

  AttemptStarter(CoordinatedJob& job, RunningAttempt& attempt, HasClosed has_closed)
      : job_(job), attempt_(attempt), has_closed_(std::move(has_closed)) {}

  void handle(Launcher& sender, const Offer& offer);
  /// Starts an attempt, if `quorum` finds launchers for one.
  void try_to_start();
  /// Tells the launchers from time to time who is missing, and aborts the job at --rdzv_timeout.
  void keep_waiting();
  /// Starts the wait for the next attempt. Call this when an attempt has ended.
  void restart_wait();

 private:
  /// Returns how many launchers are known to be on their way, or nothing if that is unknown.
  std::optional<int> count_absent() const;
  void start(const std::vector<Launcher*>& members);
  /// Queues the lines that tell the user who takes part and who waits as a spare.
  void describe_membership(const std::vector<Launcher*>& members);
  /// Marks the last attempt's store keys for erasing, once no launcher can still need them.
  void retire_attempt_keys();

  CoordinatedJob& job_;
  RunningAttempt& attempt_;
  HasClosed has_closed_;
  double waiting_since_ = 0;
  double enough_since_ = 0;         ///< When the number of ready launchers reached `min_machines`.
  std::optional<double> deadline_;  ///< The earliest --rdzv_timeout of any launcher that offered.
  std::string last_report_;         ///< The text of the last Waiting message.
  double reported_at_ = 0;
};

}  // namespace accel::rendezvous
