// Reads environment variables and prints notices, for all parts of the runtime.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "base/os/error.hpp"
#include "base/os/fd.hpp"

namespace accel::detail {

/// Returns the value of an environment variable, or an empty string if it is not set.
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

/// Prints a line for the user on stderr, with the prefix "accel: ".
inline void notice(const std::string& text) {
  std::fputs(("accel: " + text + "\n").c_str(), stderr);
}

}  // namespace accel::detail
