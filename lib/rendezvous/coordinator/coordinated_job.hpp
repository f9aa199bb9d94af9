// The state of the job that all parts of the coordinator share.
#pragma once

#include <optional>
#include <string>

#include "rendezvous/coordinator/broadcaster.hpp"
#include "rendezvous/coordinator/fence.hpp"
#include "rendezvous/coordinator/launchers.hpp"

namespace accel::rendezvous {

struct CoordinatedJob {
  enum class Phase {
    rendezvous,  ///< The coordinator waits until enough launchers are ready to start ranks.
    running,
    judging,  ///< All ranks have ended, and the store's host is making the verdict.
    over,
  };

  /// The Join message of the launcher that hosts the store. Its settings count as the job's, and
  /// other launchers must match them.
  const Join settings;
  const std::string host_token;
  const double heartbeat_timeout;
  Broadcaster broadcaster;

  double now = 0;  ///< The coordinator's clock, in seconds since its start.
  Phase phase = Phase::rendezvous;
  Round round;
  /// True once this coordinator has started an attempt. Until then, `round` may describe an attempt
  /// that an earlier store started.
  bool has_started_attempt = false;
  Launchers launchers;
  /// How many launchers have arrived so far, including those that have gone again. It tells how
  /// many of a fixed number of launchers are still to come.
  int arrivals = 0;
  Fence fence;
  text::Strings lost_members;  ///< The names of the latest attempt's launchers that have gone.
  /// The reason to abort with if the job turns out to need a restart. It is set on losing a
  /// launcher that a restart cannot do without, but whose ranks had already finished.
  std::optional<JobAborted> deferred_abort;
  std::optional<double> aborted_at;

  /// True if the job has had an attempt, through this store or an earlier one.
  bool has_begun() const { return round.attempt >= 0; }
  /// True if the launcher takes part in the running attempt or, between attempts, in the last one.
  bool is_member(const Launcher& launcher) const { return launcher.last_attempt == round.attempt; }
  /// True if an attempt is running, and the launcher takes part in it.
  bool is_running(const Launcher& launcher) const {
    return phase == Phase::running && is_member(launcher);
  }
  /// True if the user gave a range of machines, as in --nnodes 2:8.
  bool has_range() const { return settings.min_machines < settings.max_launchers; }
  /// True if one launcher may leave without ending the job: the user gave a range of machines, or
  /// more launchers are present than the job uses.
  bool may_leave() const { return has_range() || launchers.size() > settings.max_launchers; }
  /// Returns the launcher's name for messages, such as "machine 2 (node-c)".
  std::string name(const Launcher& launcher) const;

  /// Ends the job and tells all launchers why. Does nothing if the job is already over.
  void abort(const JobAborted& reason);
};

}  // namespace accel::rendezvous
