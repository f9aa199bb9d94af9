// Finds the programs and the Python files that accel starts.
#pragma once

#include <optional>
#include <string>

#include "host/host.hpp"

namespace accel::host {

/// Returns `name` if it is an existing path. A name without a slash is looked up in the working
/// folder, on PATH, and then beside accel. A file that is not executable is returned only if no
/// executable is found.
std::optional<std::string> find_program(const Host& host, const std::string& name);

/// Returns the Python for the job. The order of preference is `asked` (the `python` setting),
/// $PYTHON_EXEC, the environment that accel is installed in if that has torch, the active venv or
/// conda environment, and python3 on PATH. Returns nullopt if `asked` or $PYTHON_EXEC names a
/// missing program, or if no Python is found.
std::optional<std::string> find_python(const Host& host, const std::string& asked);

/// Returns the path of one of accel's LibTorch programs, such as "accel-check", if it is installed.
std::optional<std::string> find_helper(const Host& host, const std::string& name);

/// Returns the path of one of accel's Python files, such as "check.py".
std::string python_file(const Host& host, const std::string& name);

/// Returns the folder of the sitecustomize module that loads the observer, accel's monitoring code,
/// into Python ranks.
std::string observer_folder(const Host& host);
/// Returns the folder with the code of the fork server: the Python process that, under --preload,
/// imports modules once and then forks the ranks.
std::string fork_server_folder(const Host& host);

}  // namespace accel::host
