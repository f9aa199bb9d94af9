// The reports of `accel env` and `accel config show`. Both mask secrets.
#pragma once

#include <functional>
#include <string>

#include "config/load.hpp"
#include "host/host.hpp"

namespace accel::diagnose {

/// What this binary was built with. Versions that are not known are empty.
struct Build {
  std::string version;
  std::string toolchain;
  std::string libtorch;
  std::string nccl;
};

struct EnvRequest {
  Build build;
  host::Host host;
  std::function<config::Loaded()> load_settings;
  double timeout = 5;  ///< Seconds for each part.
  bool json = false;
};

/// Markdown or JSON. Each part is gathered in a process of its own, so one that hangs or crashes
/// is reported as such among the others.
std::string env_report(const EnvRequest& request);

/// The settings in force, each with its origin: a table, or JSON with the warnings and errors too.
std::string settings_report(const config::Loaded& loaded, bool json);

}  // namespace accel::diagnose
