// What `accel env` tells of the system and of a Python. Either may hang, so ask in a Probe.
#pragma once

#include <map>
#include <string>

#include "base/os/process.hpp"
#include "base/text.hpp"
#include "host/resources.hpp"

namespace accel::host {

/// What is not known is empty.
struct System {
  std::string os;
  std::string kernel;
  std::string libc;
  std::string cpu;
  long cores = 0;
  std::uint64_t memory = 0;
  std::optional<std::uint64_t> memory_limit;
  std::optional<Space> shm;
  /// Soft limits by name, as in "open_files". None is unlimited.
  std::vector<std::pair<const char*, std::optional<std::uint64_t>>> limits;
};

System inspect_system();

/// What a program prints between two marks, "<accel>", which set that apart from whatever a wrapper
/// script or a site hook prints. Throws an Error with its last line if it prints none.
std::string marked_answer(const text::Strings& argv, const Environment& environment);

struct PythonInstall {
  std::string version;  ///< "3.13.1"
  /// Versions by distribution name, in lower case with underscores: "torch_xla".
  std::map<std::string, std::string> packages;
  std::string torch_toolkit;  ///< What torch was built for: "CUDA 12.4", "ROCm 6.2", or empty.
};

/// Asks `python` for its search path and reads the package metadata there, importing none of it.
/// Throws an Error if it does not run.
PythonInstall inspect_python(const std::string& python, const Environment& environment);

}  // namespace accel::host
