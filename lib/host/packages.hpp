// What is installed for a Python, learnt without importing any of it.
#pragma once

#include <map>
#include <string>

#include "base/os/process.hpp"

namespace accel::host {

struct PythonInstall {
  std::string version;  ///< "3.13.1"
  /// Versions by distribution name, in lower case with underscores: "torch_xla".
  std::map<std::string, std::string> packages;
  std::string torch_toolkit;  ///< What torch was built for: "CUDA 12.4", "ROCm 6.2", or empty.
};

/// Asks `python` for its search path and reads the package metadata there. Throws an Error if it
/// fails or takes longer than `timeout` seconds.
PythonInstall inspect_python(const std::string& python, const Environment& environment,
                             double timeout);

}  // namespace accel::host
