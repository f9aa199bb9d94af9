// Changes to a document's text that leave the rest of it as it was typed. Each returns the new
// text. `literal` is a value as YAML or JSON spells it, on one line.
#pragma once

#include <string>
#include <string_view>

#include "config/document.hpp"

namespace accel::config {

std::string with_value(const Document& document, const Node& node, std::string_view literal);
std::string with_key(const Document& document, const Node& node, std::string_view key);

/// Comments on the lines that go stay behind.
std::string without(const Document& document, const Node& map, const Node& node);

/// Adds a key at the end of `map`, which is the root or one of its values, and may still be null.
std::string with_entry(const Document& document, const Node& map, std::string_view key,
                       std::string_view literal);

/// `text` as a scalar that every YAML parser, or else a JSON one, reads back as that text.
std::string string_literal(std::string_view text, bool json);

}  // namespace accel::config
