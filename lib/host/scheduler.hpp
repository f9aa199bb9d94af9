#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/os/process.hpp"

namespace accel::host {

/// This launcher's place where a scheduler starts more launchers than there are machines.
struct Task {
  int index = 0;
  int count = 1;
  int local_index = 0;  ///< Among the tasks on this machine.
  int local_count = 1;
};

/// The scheduler or outer launcher that started accel.
struct Scheduler {
  std::string name;  ///< "Slurm"
  /// The settings that its layout decides, as keys of the settings table and their values.
  std::vector<std::pair<std::string, std::string>> layout;
  std::optional<Task> task;
  /// Where to meet if no setting says: the machine that runs mpirun, which need not be machine 0.
  std::string origin;

  bool is_mpi() const { return name == "MPI"; }
};

/// A scheduler that started only this one process, as for a batch script or an interactive shell,
/// has no layout.
std::optional<Scheduler> find_scheduler(const Environment& environment);

}  // namespace accel::host
