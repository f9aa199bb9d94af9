#pragma once

#include "base/text.hpp"

namespace accel {

/// Runs the subcommand that `words` name, or prints the help that they ask for.
int run_command_line(text::Strings words);

}  // namespace accel
