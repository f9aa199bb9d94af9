// Renders the reports of `accel env` and `accel config show`, with secrets masked.
#pragma once

#include <string>

#include "config/load.hpp"
#include "host/host.hpp"
#include "host/inventory.hpp"

namespace accel::render {

/// What this binary was built with. Versions that are not known are empty.
struct Build {
  std::string version;
  std::string toolchain;
  std::string path;
  bool has_runtime = false;
  std::string libtorch;
  std::string nccl;
};

/// The sections of the output of `accel env`. Each is JSON text, because most are gathered in a
/// separate process. A value that is not known is null.
struct EnvFacts {
  std::string accel, system, gpus, python, scheduler, variables, config;
};

// Each of these functions returns one part of EnvFacts.

std::string build_facts(const Build& build);
std::string system_facts(const host::System& system, int usable_cores);
std::string gpu_facts(const host::Accelerators& found);
std::string python_facts(const std::string& path, const host::PythonInstall& install);
std::string scheduler_facts(const host::Host& host);
std::string variable_facts(const Environment& environment);
std::string config_facts(const config::Loaded& loaded);

/// Returns the JSON to put in a field of EnvFacts that could not be gathered because of `cause`.
/// `path` is the Python that was tried.
std::string failure_facts(const std::string& cause, const std::optional<std::string>& path = {});

/// Returns the `python` setting in a result of `config_facts`; empty if it has none.
std::string python_setting(const std::string& config);

/// Returns the whole output of `accel env`, as Markdown or as JSON.
std::string env_report(const EnvFacts& facts, bool json);

/// Returns a table of the settings in force and their origins. JSON also has warnings and errors.
std::string settings_report(const config::Loaded& loaded, bool json);

}  // namespace accel::render
