// Stacks in words: the user's frames in full, and those of libraries folded.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "protocol/shared/observer.hpp"

namespace accel::analysis {

/// The package or shared library that `file` belongs to; empty for the user's own code.
std::string library_of(std::string_view file);

/// The innermost frame of the user's own code. If all are libraries', as when the program is an
/// installed package, the innermost that is not torch's or Python's, or else the innermost.
/// Null for an empty stack.
const protocol::Frame* users_frame(const protocol::Stack& stack);

/// "train.py:88 in evaluate", for that frame.
std::string site_of(const protocol::Stack& stack);

/// A few printable lines, innermost first.
std::string fold(const protocol::Stack& stack);

/// The threads in what Python's faulthandler wrote last, the main one first.
std::vector<protocol::Thread> read_dump(std::string_view dump);

}  // namespace accel::analysis
