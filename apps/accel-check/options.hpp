#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace accel::check {

struct Options {
  std::optional<int> world_size;
  std::chrono::duration<double> timeout{60};
  std::string inject;  ///< The check that the last rank is to fail.
};

/// Ends the process after --help, and with exit code 2 after a mistake.
Options parse_options(int argc, char** argv);

}  // namespace accel::check
