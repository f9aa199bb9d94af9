// Collects what `accel env` reports about the system and a Python installation. These functions may
// hang, so call them inside a Probe, which runs them in a child process with a deadline.
#pragma once

#include <map>
#include <string>

#include "base/os/process.hpp"
#include "base/text.hpp"
#include "host/resources.hpp"

namespace accel::host {

/// The operating system, the CPU and their limits. An unknown field is empty.
struct System {
  std::string os;
  std::string kernel;
  std::string libc;
  std::string cpu;
  long cores = 0;
  std::uint64_t memory = 0;
  std::optional<std::uint64_t> memory_limit;
  std::optional<Space> shm;
  /// Soft resource limits by name, such as "open_files". nullopt means unlimited.
  std::vector<std::pair<const char*, std::optional<std::uint64_t>>> limits;
};

System inspect_system();

/// Runs a program, and returns what it prints between two "<accel>" markers. The markers separate
/// the answer from anything that a wrapper script or a site hook prints. If they are missing,
/// throws an Error that quotes the program's last line.
std::string marked_answer(const text::Strings& argv, const Environment& environment);

struct PythonInstall {
  std::string version;  ///< Such as "3.13.1".
  /// Maps a distribution's name, in lower case with underscores ("torch_xla"), to its version.
  std::map<std::string, std::string> packages;
  std::string torch_toolkit;  ///< What torch was built for: "CUDA 12.4", "ROCm 6.2", or empty.
};

/// Asks `python` for its search path, and reads the package metadata there without importing any
/// package. Throws an Error if Python does not run.
PythonInstall inspect_python(const std::string& python, const Environment& environment);

}  // namespace accel::host
