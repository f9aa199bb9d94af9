// A YAML or JSON text as a tree that knows where each part was written. No scalar has a type yet.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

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

/// How a file was saved, which an edit keeps.
struct Encoding {
  std::string_view mark;  ///< The byte-order mark.
  std::string_view line_end = "\n";
};

struct Document {
  std::string text;  ///< UTF-8, with plain line ends.
  Encoding encoding;
  Node root;  ///< A map of what could be read, or null.
  std::vector<Fault> faults;
};

Document parse_document(std::string_view bytes);

/// The tree of a UTF-8 text, with aliases and `<<` expanded, or the first fault in it.
std::variant<Node, Fault> build_tree(const std::string& text);

/// The bytes of a file with this text. None if they are to be UTF-16 and the text is not UTF-8.
std::optional<std::string> encode(std::string_view text, const Encoding& encoding);

bool is_utf8(std::string_view text);

/// The offset of the quote that closes the one at `opening`, or npos.
std::size_t closing_quote(std::string_view text, std::size_t opening);

/// Text from a file, cut short and made safe to quote in a one-line message.
std::string excerpt(std::string_view text);

}  // namespace accel::config
