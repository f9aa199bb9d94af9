// Detects Slurm, MPI or Kubeflow from the environment, and turns their variables into settings.
#pragma once

#include <optional>
#include <string>

#include "config/config.hpp"
#include "config/options.hpp"

namespace accel::config {

/// The scheduler or outer launcher that started accel.
struct Scheduler {
  std::string name;  ///< For messages, such as "Slurm".
  Config layout;     ///< The settings that the scheduler decides, such as num_machines.
  Task task;
  bool is_mpi = false;
  /// True if the scheduler starts a new launcher in place of a lost launcher.
  bool replaces = false;
  /// The rendezvous address if no setting gives one: the machine that runs mpirun, which need not
  /// be machine 0.
  std::string mpirun_address;

  void decide(Key key, const std::string& value) {
    if (!value.empty()) layout.set(key, {value}, {Source::scheduler, name});
  }
};

/// Returns the scheduler that started this process, if any. Its `layout` is empty if it started
/// only this process, as for a batch script or an interactive shell.
std::optional<Scheduler> find_scheduler(const Environment& environment);

}  // namespace accel::config
