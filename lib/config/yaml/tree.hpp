// Parses YAML or JSON into a tree of nodes. This is the only module that calls yaml-cpp.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace accel::config {

/// Limits the file's size, and also the text that its aliases expand to.
inline constexpr std::size_t kMaxBytes = 1 << 20;
inline constexpr std::size_t kMaxDepth = 32;
/// Limits the number of keys and values, with aliases expanded.
inline constexpr std::size_t kMaxItems = 10'000;

/// One YAML value, with the place where it was written. Scalars stay text until a setting's type
/// converts them.
struct Node {
  enum class Kind { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string key;  ///< The node's key in its parent, if the parent is a map.
  std::string value;
  std::vector<Node> children;
  int line = 1;               ///< The line of the key, or of the value if there is no key.
  std::size_t key_begin = 0;  ///< Offset of the key in the parsed text.
  /// Offset of the value in the parsed text.
  std::size_t begin = 0;
  bool plain = false;    ///< True for a scalar without quotes.
  bool flow = false;     ///< True for a list or a map written in brackets.
  bool aliased = false;  ///< True if only `*name` stands here, and the value is at that anchor.
  bool merged = false;   ///< True if the key and its value were brought in by `<<`.

  bool is_scalar() const { return kind == Kind::scalar; }
  bool is_map() const { return kind == Kind::map; }
};

struct ParseError {
  int line;  ///< 0 if the error concerns the whole file.
  std::string cause;
};

/// Parses YAML or JSON into a tree, with aliases and `<<` expanded. Returns the first error instead
/// if there is one.
std::variant<Node, ParseError> build_tree(const std::string& text);

/// Returns an error message if `unquoted` text has a no-break space, and otherwise an empty string.
/// YAML does not treat that character as a space, so it would silently change a key or a value.
std::string no_break_space_error(std::string_view unquoted);

}  // namespace accel::config
