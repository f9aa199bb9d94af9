#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/process.hpp"

namespace accel::host {

/// The scheduler or outer launcher that started accel.
struct Scheduler {
  std::string name;  ///< "Slurm"
  /// The settings that its layout decides, as keys of the settings table and their values.
  std::vector<std::pair<std::string, std::string>> layout;
};

std::optional<Scheduler> find_scheduler(const Environment& environment);

}  // namespace accel::host
