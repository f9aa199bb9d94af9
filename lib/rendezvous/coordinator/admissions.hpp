// The part of the coordinator that admits launchers to the job, or turns them away.
#pragma once

#include <string>

#include "rendezvous/coordinator/coordinated_job.hpp"
#include "rendezvous/coordinator/departures.hpp"

namespace accel::rendezvous {

class Admissions {
 public:
  Admissions(CoordinatedJob& job, Departures& departures) : job_(job), departures_(departures) {}

  /// Handles the Join of a launcher that is not in the job yet.
  void handle(const std::string& token, const Join& join);

  /// Call this when `holder` has proved to be alive. It rejects any other launcher that is waiting
  /// for the same machine rank.
  void reject_duplicate(Launcher& holder);

  /// True for a short while after the first rendezvous has failed, if launchers are still missing.
  /// The store then stays open, so that launchers which start a moment later learn the reason.
  bool awaits_latecomers() const;

 private:
  void admit(const std::string& token, const Join& join);
  void turn_away(const std::string& token, const std::string& why);
  /// Handles a launcher whose settings conflict with the job's. Once the job has begun, only that
  /// launcher is turned away. Before, it is not known which side is wrong, so the job is aborted.
  void handle_conflict(const std::string& token, const Join& join, const std::string& why);
  /// Handles a launcher that has joined only to say that it will not start.
  void handle_refusal(const std::string& token, const Join& join);
  /// Handles a launcher of the static backend, whose machine rank the user has chosen.
  void claim_machine_rank(const std::string& token, const Join& join);
  /// Updates the job from the History in a reconnecting launcher's Join: which attempt it was in,
  /// and whether its ranks still run.
  void apply_history(Launcher& launcher);
  /// Takes over the job's id, attempt number and restart count from `survivor`, a launcher that was
  /// in the job under an earlier store, which has been lost.
  void continue_job(Launcher& survivor);
  bool is_spare_of_another_job(const Join& join) const;
  /// True if the job was aborted before its first attempt, and before all launchers had arrived.
  bool aborted_early() const;

  CoordinatedJob& job_;
  Departures& departures_;
  int refusals_ = 0;                 ///< How many of a fixed number of launchers have refused.
  bool aborted_by_refusal_ = false;  ///< True if a launcher's refusal has ended the job.
};

}  // namespace accel::rendezvous
