// A YAML or JSON text as a tree that knows where each part was written. No scalar has a type yet.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "config/encoding.hpp"

namespace accel::config {

inline constexpr std::size_t kMostBytes = 1 << 20;  ///< Of the file, and of its aliases' expansion.
inline constexpr std::size_t kMostDepth = 32;
inline constexpr std::size_t kMostItems = 10'000;  ///< Keys and values, with aliases expanded.

struct Node {
  enum class Kind { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string key;  ///< In its parent, if that is a map.
  std::string value;
  std::vector<Node> children;
  int line = 1;               ///< Of the key, if it has one.
  std::size_t key_begin = 0;  ///< Offsets into the document's text.
  std::size_t begin = 0;
  bool plain = false;    ///< A scalar without quotes.
  bool flow = false;     ///< A list or a map in brackets.
  bool aliased = false;  ///< The value is written at an anchor, and here is only `*name`.
  bool merged = false;   ///< The key too is written elsewhere, and came in by `<<`.

  bool is_scalar() const { return kind == Kind::scalar; }
  bool is_map() const { return kind == Kind::map; }
};

struct Fault {
  int line;  ///< 0 if it concerns the whole file.
  std::string cause;
};

struct Document {
  std::string text;
  Encoding encoding;
  Node root;  ///< A map of what could be read, or null.
  std::vector<Fault> faults;
};

Document parse_document(std::string_view bytes);

/// The offset of the quote that closes the one at `opening`, or npos.
std::size_t closing_quote(std::string_view text, std::size_t opening);

/// Text from a file, cut short and made safe to quote in a one-line message.
std::string excerpt(std::string_view text);

}  // namespace accel::config
