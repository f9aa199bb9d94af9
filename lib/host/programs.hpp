// Where the programs that accel starts are found.
#pragma once

#include <optional>
#include <string>

#include "host/host.hpp"

namespace accel::host {

/// A path as it is, or a name looked up in the working folder, on PATH, then beside accel. A file
/// that is not executable is returned only if nothing better is found.
std::optional<std::string> find_program(const Host& host, const std::string& name);

/// `asked` (the `python` setting), $PYTHON_EXEC, the active venv or conda environment, the venv
/// that accel is installed in, then python3 on PATH. None if the first of those that is named is
/// missing.
std::optional<std::string> find_python(const Host& host, const std::string& asked);

/// One of accel's LibTorch programs, such as "accel-check", if it is installed.
std::optional<std::string> find_helper(const Host& host, const std::string& name);

/// The path of one of accel's Python files, such as "check.py".
std::string python_file(const Host& host, const std::string& name);

/// Holds the sitecustomize module that loads the observer.
std::string observer_folder(const Host& host);
/// The same for the template of --preload.
std::string fork_server_folder(const Host& host);

}  // namespace accel::host
