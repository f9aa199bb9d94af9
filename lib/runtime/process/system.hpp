// The few things from the operating system that the whole runtime uses.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "base/os/error.hpp"
#include "base/os/fd.hpp"

namespace accel::detail {

/// An environment variable; empty if it is not set.
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

/// Tells the user something, on stderr.
inline void notice(const std::string& text) {
  std::fputs(("accel: " + text + "\n").c_str(), stderr);
}

}  // namespace accel::detail
