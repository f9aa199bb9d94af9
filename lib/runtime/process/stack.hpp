#pragma once

#include <array>
#include <span>
#include <string>

#include "protocol/shared/observer.hpp"

namespace accel::detail {

using Addresses = std::array<void*, 128>;

/// The first backtrace() loads a library, which a signal handler must not do.
void prepare_backtrace();

/// The calling thread's stack from `innermost` outwards, in the memory of `addresses`.
std::span<void*> stack_from(const void* innermost, Addresses& addresses);

/// The stack that backtrace() gave as `addresses`. A run of frames inside LibTorch or the C library
/// is shown by its entry alone. A library's frame has the library for its file, even if the code
/// came from a header, so that the program's own line can be told.
protocol::Stack frames_of(std::span<void* const> addresses);

/// Those frames, one a line.
std::string format_stack(std::span<void* const> addresses);

/// The function, path and line of the code at `address`, after the same for any calls inlined
/// there. Empty if the symbols cannot be read. CMake picks the implementation.
protocol::Stack describe_code(const void* address);

}  // namespace accel::detail
