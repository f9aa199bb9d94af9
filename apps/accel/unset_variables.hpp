#pragma once

#include "arguments.hpp"

namespace accel {

/// Throws if a line of `accel launch` looks as if a shell variable in it were unset: a flag has
/// taken the program for its value, or a switch's value stands where the program should.
void check_program(const Arguments& line);

}  // namespace accel
