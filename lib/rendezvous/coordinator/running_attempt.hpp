// The part of the coordinator that follows an attempt from its start to its verdict.
#pragma once

#include "analysis/restart.hpp"
#include "rendezvous/coordinator/coordinated_job.hpp"
#include "rendezvous/coordinator/round_state.hpp"

namespace accel::rendezvous {

/// Passes the launchers' notices on, collects their outcomes, and stops the attempt when new
/// machines can join. One object serves all attempts, one after another.
class RunningAttempt {
 public:
  explicit RunningAttempt(CoordinatedJob& job) : job_(job) {}

  /// Starts to follow the attempt that the job's `round` describes.
  void begin();

  void handle(Launcher& sender, const Notice& notice);
  void handle(Launcher& sender, const PeerRequest& request);
  void handle(Launcher& sender, const OutcomeShared& shared);
  void handle(Launcher& sender, const Concluded& concluded);
  /// Returns true if the verdict has ended the attempt.
  bool handle(Launcher& sender, const Judged& judged);

  /// Stops waiting for the outcome of a launcher that has gone. Returns true if the attempt was
  /// still waiting for it. The caller must then call `interrupt`, or abort the job.
  bool write_off(const Launcher& launcher);
  /// Tells the remaining launchers that a machine has gone, so that they stop their ranks.
  void interrupt();
  /// True if --max_restarts allows another attempt after this one fails.
  bool has_restart_left() const;

  /// Looks for launchers that have become ready since the attempt began. Stops the attempt if the
  /// job has room for them, and otherwise announces them as spares.
  void take_in_arrivals();
  /// Call this before the next attempt starts, with its size. If this attempt was stopped for an
  /// arrival and the job has not grown, arrivals are ignored for a while. Otherwise a machine that
  /// keeps arriving and leaving would keep stopping the others.
  void back_off_unless_grown(int next_launchers);

 private:
  void broadcast_once(const Notice& notice);
  /// Broadcasts any change in the whole job's idleness, and AllConcluded when that is due.
  void review();

  CoordinatedJob& job_;
  RoundState state_;
  analysis::AttemptContext context_;
  text::Strings lost_;        ///< The names of the launchers that went while their ranks ran.
  double regroup_pause_ = 0;  ///< Doubles with each regroup in a row that added no machine.
  double regroup_at_ = 0;     ///< No arrival interrupts the job before this time.
};

}  // namespace accel::rendezvous
