// Finding this user's running jobs, and asking them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/status.hpp"
#include "supervise/control/control.hpp"

namespace accel {

/// A job, by the sockets of those of its launchers that run here.
class RunningJob {
 public:
  static std::vector<RunningJob> all();
  /// `name` is an id, a pid, a log folder, or empty for the only job. None for the folder of a run
  /// that is over; otherwise it throws an Error that says how to name a job.
  static std::optional<RunningJob> find(const std::string& name);

  /// Its state is "unknown" if it does not answer.
  analysis::JobStatus summary() const;
  // These two throw an Error if it does not.
  analysis::JobStatus status() const;
  analysis::JobStatus stacks(int rank) const;
  bool has_ended() const;

 private:
  std::optional<analysis::Answer> ask(const analysis::Question& question) const;
  analysis::JobStatus require(const analysis::Question& question) const;
  void find_sites(analysis::JobStatus& job) const;

  std::vector<supervise::ControlAddress> sockets_;
  mutable std::map<int, std::string> sites_;  ///< Of stragglers, where stacks had to show them.
};

/// The run's folder that `name` means: itself, or the newest run under it.
std::string run_folder(const std::string& name);

}  // namespace accel
