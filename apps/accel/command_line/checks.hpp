// The command line of `accel --check`, the internal mode that runs the checks of `accel test`.
#pragma once

#include <string_view>

namespace accel {

/// Each rank of `accel test` starts `accel --check` as a child, which runs the checks and tells the
/// rank which torch operations to perform. See check/runner.hpp.
inline constexpr std::string_view kCheckArgument = "--check";

/// Parses the arguments after --check, runs the checks and returns the exit code.
int run_checks(int argc, char** argv);

}  // namespace accel
