// Detects `accel launch` commands in which an unset shell variable expanded to nothing, so that the
// program is read as a flag's value, or a value as the program.
#pragma once

#include "command_line/arguments.hpp"

namespace accel {

/// Throws if a flag has taken the program as its value, as in `--log_dir $UNSET train.py`, or if a
/// switch's value stands in the program's place, as in `$UNSET true train.py`. Only warns if `true`
/// or `false` may really be the program.
void check_program(const Arguments& line);

}  // namespace accel
