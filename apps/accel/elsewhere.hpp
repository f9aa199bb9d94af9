// Starting a job's launchers on other hosts, and being one that was started so.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "command.hpp"
#include "placement/request.hpp"

namespace accel {

/// Runs the subcommand on the hosts that the settings name, and returns the job's exit code. None
/// if they name none, or this launcher is already one of those that were placed.
std::optional<int> launch_elsewhere(std::string_view subcommand, const Invocation& invocation,
                                    const config::Config& config,
                                    const std::optional<std::string>& config_file,
                                    const host::Host& host);

/// The whole of `main` for an accel that another placed.
int run_placed();

}  // namespace accel
