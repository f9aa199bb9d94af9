#pragma once

#include <string_view>

namespace accel {

/// The first argument of an accel that a worker of `accel test` starts, to be told what to do.
inline constexpr std::string_view kCheckArgument = "--check";

/// The whole of `main` for that accel.
int run_checks(int argc, char** argv);

}  // namespace accel
