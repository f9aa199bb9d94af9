// Stacks in words: the user's frames in full, and those of libraries folded.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "contract/facts.hpp"

namespace accel::diagnose {

/// The package or shared library that `file` belongs to; empty for the user's own code.
std::string library_of(std::string_view file);

/// The innermost frame of the user's own code. If all are libraries', as when the program is an
/// installed package, the innermost that is not torch's or Python's, or else the innermost.
/// Null for an empty stack.
const contract::Frame* users_frame(const contract::Stack& stack);

/// "train.py:88 in evaluate", for that frame.
std::string site_of(const contract::Stack& stack);

/// A few printable lines, innermost first.
std::string fold(const contract::Stack& stack);

/// The threads in what Python's faulthandler wrote last, the main one first.
std::vector<contract::Thread> read_dump(std::string_view dump);

}  // namespace accel::diagnose
