// From a file's bytes to UTF-8 with plain line ends, and back.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace accel::config {

/// How a file was saved, as its byte-order mark and its first line end tell.
struct Encoding {
  std::string_view mark;
  std::string_view line_end = "\n";
};

struct Decoded {
  std::string text;
  Encoding encoding;
};

/// None if the bytes are not what their mark says.
std::optional<Decoded> decode(std::string_view bytes);
std::optional<std::string> encode(std::string_view text, const Encoding& encoding);

bool is_utf8(std::string_view text);

}  // namespace accel::config
