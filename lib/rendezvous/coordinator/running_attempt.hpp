// The part of the coordinator that follows one run of the job's ranks (an attempt), from its start
// until it has been judged a success or a failure.
#pragma once

#include "analysis/restart.hpp"
#include "rendezvous/coordinator/coordinated_job.hpp"
#include "rendezvous/coordinator/round_state.hpp"

namespace accel::rendezvous {

/// Broadcasts a launcher's Notice, such as a rank's failure, to the others, and tracks whose ranks
/// have ended. It stops the attempt when new machines can join. One object serves all attempts.
class RunningAttempt {
 public:
  explicit RunningAttempt(CoordinatedJob& job) : job_(job) {}

  /// Starts to follow the attempt that the job's `round` describes.
  void begin();

  void handle(Launcher& sender, const Notice& notice);
  void handle(Launcher& sender, const PeerRequest& request);
  void handle(Launcher& sender, const OutcomeShared& shared);
  void handle(Launcher& sender, const Concluded& concluded);
  /// Broadcasts that the store's host has written its verdict. Returns true if that is the final
  /// Report, which ends the attempt, and not a hang warning.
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
  /// Tells all launchers if the job as a whole has stalled or moves again, and broadcasts
  /// AllConcluded once every launcher's ranks have ended.
  void review();

  CoordinatedJob& job_;
  RoundState state_;
  analysis::AttemptContext context_;
  text::Strings lost_;  ///< The names of the launchers that went while their ranks ran.
  /// The seconds for which new machines are ignored. It doubles each time in a row that the job was
  /// stopped to take one in, and did not grow.
  double regroup_pause_ = 0;
  double regroup_at_ = 0;  ///< No arrival interrupts the job before this time.
};

}  // namespace accel::rendezvous
