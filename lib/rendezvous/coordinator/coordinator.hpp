// The coordinator runs in one launcher of a multi-machine job. It decides which launchers are
// admitted, when each run of the ranks (an attempt) starts and ends, and which launchers are lost.
#pragma once

#include <optional>
#include <string>

#include "rendezvous/coordinator/admissions.hpp"
#include "rendezvous/coordinator/attempt_starter.hpp"
#include "rendezvous/coordinator/coordinated_job.hpp"
#include "rendezvous/coordinator/departures.hpp"
#include "rendezvous/coordinator/running_attempt.hpp"
#include "rendezvous/store/attempt_file.hpp"

namespace accel::rendezvous {

/// Passes each launcher's message to Admissions, AttemptStarter, RunningAttempt or Departures. The
/// coordinator uses no socket and no clock: its inputs are `receive` and `advance`, and its only
/// output is `put`. So tests can run it with thousands of simulated machines.
class Coordinator {
 public:
  /// `host` and `host_token` belong to the launcher that hosts the store. `earlier` is the attempt
  /// that the previous store on this machine left unfinished, if there is one.
  Coordinator(const Join& host, const std::string& host_token, double heartbeat_timeout,
              Broadcaster::Put put, AttemptStarter::HasClosed has_closed,
              const std::optional<AttemptFile::Entry>& earlier = {});
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;

  void receive(const StoreMessage& message);
  /// Moves the coordinator's clock forward, and does whatever has become due.
  void advance(double seconds);

  /// True if no launcher needs the store any more.
  bool deserted() const;
  /// Returns the attempt whose ranks may still be running, unless the job has been aborted.
  std::optional<Round> unfinished() const;
  /// True if a machine that has ranks is lost, or has been silent for half the heartbeat timeout.
  bool misses_machines() const;
  /// Returns the keys that no launcher will read again. Each key is returned once.
  text::Strings take_obsolete_keys();

 private:
  template <typename Message>
  void dispatch(Launcher& sender, const Message& message);

  CoordinatedJob job_;
  RunningAttempt attempt_{job_};
  AttemptStarter starter_;
  Departures departures_;
  Admissions admissions_{job_, departures_};
  std::optional<Round> earlier_;  ///< The attempt that this machine's last store left unfinished.
};

}  // namespace accel::rendezvous
