// Starting a job's launchers on other hosts, and being one that was started so.
#pragma once

#include <optional>
#include <string_view>

#include "command.hpp"

namespace accel {

/// Runs the subcommand on the hosts that the settings name, and returns the job's exit code. None
/// if they name none, or this launcher is already one of those that were placed.
std::optional<int> launch_elsewhere(std::string_view subcommand, const Invocation& invocation,
                                    const config::Config& config, const host::Host& host);

/// The only argument of an accel that ssh started. What to run arrives on its standard input.
inline constexpr std::string_view kPlacedArgument = "--placed";

/// The whole of `main` for such an accel.
int run_placed();

}  // namespace accel
