#pragma once

#include <span>
#include <string>
#include <vector>

namespace accel::detail {

/// The stack that backtrace() gave as `addresses`, one frame a line, the innermost first. A run of
/// frames inside LibTorch or the C library is shown by its entry alone.
std::string format_stack(std::span<void* const> addresses);

/// "function at file:line" for the code at `address`, after the same for any calls inlined there.
/// Empty if the symbols cannot be read. CMake picks the implementation.
std::vector<std::string> describe_code(const void* address);

}  // namespace accel::detail
