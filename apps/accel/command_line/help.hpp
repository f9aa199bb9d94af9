// Writes the text of --help, and the parts of that text which the man page shares.
#pragma once

#include <string>

#include "command.hpp"

namespace accel {

inline constexpr std::string_view kTagline = "launch distributed PyTorch training";

/// Returns the text of `accel --help`.
std::string overview();

/// Returns the text of a subcommand's `--help`, or with `all` the text of its `--help-all`.
std::string help_for(const Subcommand& command, bool all);

/// Returns the usage line, such as "accel launch [FLAGS] PROGRAM [ARGUMENTS...]".
std::string synopsis(const Subcommand& command);

/// Returns the flag's names and a placeholder for its value, such as "-t, --tee STREAMS".
std::string signature(const Flag& flag);

/// Returns the flag's help text, followed by its choices and its default.
std::string description(const Flag& flag);

}  // namespace accel
