// Turns the user's command line into an Invocation, and runs its subcommand.
#pragma once

#include "base/text.hpp"

namespace accel {

/// Runs the subcommand that `words` name, or prints the help that they ask for. `words` does not
/// include accel's own name. Returns the exit code.
int run_command_line(text::Strings words);

}  // namespace accel
