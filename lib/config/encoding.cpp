#include "config/encoding.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/text.hpp"

namespace accel::config {
namespace {

constexpr std::string_view kLittleEndian = "\xFF\xFE";
constexpr std::string_view kBigEndian = "\xFE\xFF";
constexpr auto kMarks =
    std::to_array<std::string_view>({"\xEF\xBB\xBF", kLittleEndian, kBigEndian});

// A path is the standard library's one converter between UTF-8 and UTF-16 that is not deprecated.
// iconv would be one more library for every launch to load.
std::optional<std::u16string> to_utf16(std::string_view text) try {
  return std::filesystem::path(std::u8string(text.begin(), text.end())).u16string();
} catch (const std::filesystem::filesystem_error&) {
  return std::nullopt;
}

std::optional<std::string> from_utf16(std::string_view bytes, bool big_endian) try {
  if (bytes.size() % 2 != 0) return std::nullopt;
  std::u16string units;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    const auto byte = [&](bool second) { return static_cast<unsigned char>(bytes[at + second]); };
    units += static_cast<char16_t>(byte(!big_endian) << 8 | byte(big_endian));
  }
  return std::filesystem::path(units).string();
} catch (const std::filesystem::filesystem_error&) {
  return std::nullopt;
}

bool is_utf16(std::string_view mark) { return mark == kLittleEndian || mark == kBigEndian; }

}  // namespace

std::optional<Decoded> decode(std::string_view bytes) {
  const auto* mark = std::ranges::find_if(kMarks, [&](auto one) { return bytes.starts_with(one); });
  Encoding encoding{.mark = mark == kMarks.end() ? "" : *mark};
  bytes.remove_prefix(encoding.mark.size());
  const auto utf8 =
      is_utf16(encoding.mark) ? from_utf16(bytes, encoding.mark == kBigEndian) : std::string(bytes);
  if (!utf8) return std::nullopt;
  if (text::contains(*utf8, "\r\n")) encoding.line_end = "\r\n";
  return Decoded{text::replace_all(text::replace_all(*utf8, "\r\n", "\n"), "\r", "\n"), encoding};
}

std::optional<std::string> encode(std::string_view text, const Encoding& encoding) {
  const std::string lines = text::replace_all(text, "\n", encoding.line_end);
  std::string bytes(encoding.mark);
  if (!is_utf16(encoding.mark)) return bytes + lines;
  const auto units = to_utf16(lines);
  if (!units) return std::nullopt;
  const int first = encoding.mark == kBigEndian ? 8 : 0;
  for (const char16_t unit : *units) {
    bytes += {static_cast<char>(unit >> first), static_cast<char>(unit >> (8 - first))};
  }
  return bytes;
}

bool is_utf8(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; }) ||
         to_utf16(text);
}

}  // namespace accel::config
