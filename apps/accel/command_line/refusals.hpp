// Refuses an unknown subcommand or flag, and suggests what the user probably meant.
#pragma once

#include <string>

#include "command_line/arguments.hpp"

namespace accel {

/// Throws the Error for the unknown subcommand `typed`. If the first word of `typed` is a
/// subcommand, as in "config shwo", `parent` is that subcommand; otherwise `parent` is null.
[[noreturn]] void refuse_command(const std::string& typed, const Subcommand* parent);

/// Throws the Error for a flag that `command` does not accept.
[[noreturn]] void refuse_flag(const Subcommand& command, const FlagUse& use);

}  // namespace accel
