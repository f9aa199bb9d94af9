// Small edits to a document's text that leave the rest of it as the user typed it. Each function
// returns the new text. `literal` is a value on one line, already spelled as YAML or JSON.
#pragma once

#include <string>
#include <string_view>

#include "config/yaml/document.hpp"

namespace accel::config {

std::string with_value(const Document& document, const Node& node, std::string_view literal);
std::string with_key(const Document& document, const Node& node, std::string_view key);

/// Removes `node` from `map`. Comments on the removed lines are kept.
std::string without(const Document& document, const Node& map, const Node& node);

/// Adds a key at the end of `map`. `map` is the root or a top-level block, and may still be a null
/// node.
std::string with_entry(const Document& document, const Node& map, std::string_view key,
                       std::string_view literal);

/// Returns `text` as a scalar that every YAML parser reads back unchanged, with quotes where
/// needed. With `json`, the scalar is a JSON string.
std::string string_literal(std::string_view text, bool json);

}  // namespace accel::config
