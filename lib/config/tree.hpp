// The one place that calls yaml-cpp.
#pragma once

#include <string>
#include <variant>

#include "config/document.hpp"

namespace accel::config {

/// The tree of a UTF-8 text, with aliases and `<<` expanded, or the first fault in it.
std::variant<Node, Fault> build_tree(const std::string& text);

}  // namespace accel::config
