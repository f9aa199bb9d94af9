#pragma once

#include <optional>
#include <string>

#include "config/config.hpp"
#include "config/options.hpp"

namespace accel::config {

/// The scheduler or outer launcher that started accel.
struct Scheduler {
  std::string name;  ///< "Slurm"
  Config layout;     ///< The settings that it decides.
  Task task;
  bool is_mpi = false;
  bool replaces = false;  ///< Whether it starts another launcher for one that is lost.
  /// Where to meet if no setting says: the machine that runs mpirun, which need not be machine 0.
  std::string mpirun_address;

  void decide(Key key, const std::string& value) {
    if (!value.empty()) layout.set(key, {value}, {Source::scheduler, name});
  }
};

/// A scheduler that started only this one process, as for a batch script or an interactive shell,
/// has no layout.
std::optional<Scheduler> find_scheduler(const Environment& environment);

}  // namespace accel::config
