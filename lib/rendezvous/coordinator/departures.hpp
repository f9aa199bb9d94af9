// The part of the coordinator that removes launchers which leave, disconnect or fall silent.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "rendezvous/coordinator/coordinated_job.hpp"
#include "rendezvous/coordinator/running_attempt.hpp"

namespace accel::rendezvous {

/// Removes launchers that have gone, and aborts the job if it cannot go on without them.
class Departures {
 public:
  /// Called with the Join of a launcher that asked for a machine rank which was taken, once the
  /// launcher that held the rank has gone.
  using RetryJoin = std::function<void(const StoreMessage& join)>;

  Departures(CoordinatedJob& job, RunningAttempt& attempt, RetryJoin retry_join)
      : job_(job), attempt_(attempt), retry_join_(std::move(retry_join)) {}

  // Each of these three methods destroys the Launcher that it is given.
  void handle(Launcher& sender, const Leave& leave);
  void handle(Launcher& sender, const Disconnected& disconnected);
  /// Removes the old entry of a launcher that has connected again, with a new token.
  void remove_reconnected(Launcher& former);

  /// Removes the launchers that have been silent for the heartbeat timeout.
  void remove_silent();

 private:
  /// Removes the launchers, and aborts the job with `reason` if it cannot go on without them.
  /// `replaceable` is false if the caller already knows that the job cannot. `is_news` is false if
  /// the user has stopped the whole job, so that a departure is no change among its machines.
  void remove(const std::vector<Launcher*>& gone, const JobAborted& reason, bool replaceable,
              bool is_news = true);

  CoordinatedJob& job_;
  RunningAttempt& attempt_;
  RetryJoin retry_join_;
};

}  // namespace accel::rendezvous
