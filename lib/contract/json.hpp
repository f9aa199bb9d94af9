// Parses JSON from untrusted sources safely.
#pragma once

#include <string_view>

#include <nlohmann/json.hpp>

namespace accel::contract {

/// Parses JSON, but rejects very deep nesting, because copying or printing such a value overflows
/// the stack. Throws a json::exception for deep nesting, as for any invalid JSON.
inline nlohmann::json parse_json(std::string_view text) {
  constexpr int kDeepest = 64;
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') quoted = !quoted;
    if (letter == '\\') ++at;
    if (quoted) continue;
    depth += (letter == '[' || letter == '{') - (letter == ']' || letter == '}');
    if (depth > kDeepest)
      throw nlohmann::json::other_error::create(500, "it is nested too deeply", nullptr);
  }
  return nlohmann::json::parse(text);
}

}  // namespace accel::contract
