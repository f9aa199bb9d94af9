// Finding the config file and merging it under the flags.
#pragma once

#include <optional>
#include <string>

#include "base/os/process.hpp"
#include "config/config.hpp"

namespace accel::config {

/// The settings of one command.
struct Loaded {
  Config config;                    ///< The flags, and whatever could be read of the file.
  std::optional<std::string> file;  ///< The file that was chosen, readable or not.
  text::Strings warnings;
  text::Strings errors;  ///< All that is wrong with the file and with the values in force.
};

/// Reads the first of `--config_file`, $ACCEL_CONFIG_FILE, accel's default file and accelerate's.
/// `flags` may hold a scheduler's layout too. Never throws for a fault of the file.
Loaded load(const Config& flags, const Environment& environment);

}  // namespace accel::config
