#pragma once

#include <string>

#include "command.hpp"

namespace accel {

inline constexpr std::string_view kTagline = "launch distributed PyTorch training";

/// What `accel --help` prints.
std::string overview();

/// What `--help` prints for a subcommand, or `--help-all`.
std::string help_for(const Subcommand& command, bool all);

/// "accel launch [FLAGS] PROGRAM [ARGUMENTS...]"
std::string synopsis(const Subcommand& command);

/// "-t, --tee STREAMS"
std::string signature(const Flag& flag);

/// The flag's help with its choices and its default.
std::string description(const Flag& flag);

}  // namespace accel
