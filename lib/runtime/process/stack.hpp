// Captures native stacks, and turns their addresses into function names and source lines.
#pragma once

#include <array>
#include <span>
#include <string>

#include "protocol/shared/observer.hpp"

namespace accel::detail {

using Addresses = std::array<void*, 128>;

/// Calls backtrace() once, so that signal handlers can call it later: its first call loads a
/// library, which is not safe in a handler.
void prepare_backtrace();

/// Returns the calling thread's stack, from the return address `innermost` outwards. The result
/// points into `addresses`.
std::span<void*> stack_from(const void* innermost, Addresses& addresses);

/// Converts the addresses from backtrace() into frames. Of consecutive frames inside LibTorch or
/// the C library, only the outermost is kept. A library's frame has the library's name as its file,
/// even if the code came from a header, so that the launcher can pick out the program's own lines.
protocol::Stack frames_of(std::span<void* const> addresses);

/// Returns the frames of `frames_of` as text, one frame on each line.
std::string format_stack(std::span<void* const> addresses);

/// Returns the function, file and line of the code at `address`, preceded by those of any calls
/// that were inlined there. The result is empty if the symbols cannot be read. CMake picks the
/// implementation: symbols_cpptrace.cpp or symbols_none.cpp.
protocol::Stack describe_code(const void* address);

}  // namespace accel::detail
