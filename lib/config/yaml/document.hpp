// A parsed config file: its text, its tree of values, and its syntax errors.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "config/yaml/tree.hpp"

namespace accel::config {

struct Document {
  /// The text that the nodes' offsets refer to, with LF line ends and no byte-order mark. Empty for
  /// a UTF-16 file, which only yaml-cpp decodes.
  std::string text;
  bool has_bom = false;   ///< True if the file starts with UTF-8's byte-order mark.
  bool has_crlf = false;  ///< True if the file's lines end in CRLF.
  bool is_utf16 = false;  ///< Such a file can be read, but not edited.
  Node root;              ///< A map of what could be read, or a null node.
  std::vector<ParseError> errors;
};

/// Parses the bytes of a YAML or JSON file. Problems are returned in `errors`, never thrown.
Document parse_document(std::string_view bytes);

/// Returns the offset of the quote that closes the quote at `opening`, or npos if none does.
std::size_t closing_quote(std::string_view text, std::size_t opening);

/// Shortens text from a file and removes control characters, so that a one-line message can quote
/// the text.
std::string excerpt(std::string_view text);

}  // namespace accel::config
