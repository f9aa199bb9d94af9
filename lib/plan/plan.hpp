// Deciding what to run. Nothing here has a side effect.
#pragma once

#include <string>

#include "config/config.hpp"
#include "host/host.hpp"
#include "plan/job.hpp"

namespace accel::plan {

/// Stands for a value that only a real run can know.
inline constexpr std::string_view kAuto = "<auto>";

/// Whether `plan` reads the host's accelerators, or its topology, under these settings.
bool needs_accelerators(const config::Config& config);
bool needs_topology(const config::Config& config);

/// Plans to run `command`, a program and its arguments. Throws an Error with every reason to
/// refuse; under `dry_run`, missing hardware and missing files are warnings instead.
JobSpec plan(const config::Config& config, const host::Host& host, const text::Strings& command);

/// Where the supervisor hears from the ranks of one attempt. Empty if there is no such place.
struct Mailboxes {
  std::string board{kAuto};
  std::string error_folder{kAuto};

  std::string error_file(int slot) const;
};

/// Gives each of this launcher's ranks its arguments and variables.
LaunchPlan assign(const JobSpec& job, const Membership& membership, const Environment& inherited,
                  const Mailboxes& mailboxes = {});

}  // namespace accel::plan
