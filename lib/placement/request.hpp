#pragma once

#include <string>
#include <string_view>

#include "base/os/process.hpp"
#include "config/config.hpp"

namespace accel::placement {

/// The only argument of an accel that another one starts.
inline constexpr std::string_view kPlacedArgument = "--placed";
/// Holds the Request for mpirun's tasks. Through ssh it arrives on standard input.
inline constexpr auto kRequestVariable = "ACCEL_PLACED_REQUEST";

/// All that a placed launcher is told. None of it passes through a shell.
struct Request {
  std::string subcommand;
  text::Strings operands;
  config::Config settings;
  std::string folder;
  Environment variables;
};

std::string encode(const Request& request);
/// Throws an Error for one from another version of accel.
Request decode_request(std::string_view bytes);

/// The variables that follow a job to other hosts: those of an allow-list, and those that the `env`
/// setting names.
Environment travelling_variables(const Environment& environment, const config::Config& config);

}  // namespace accel::placement
