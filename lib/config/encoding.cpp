#include "config/encoding.hpp"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/text.hpp"

namespace accel::config {
namespace {

using namespace std::string_view_literals;

constexpr auto kMarked = std::to_array<Encoding>({
    {"\xEF\xBB\xBF"sv},
    {"\xFF\xFE\0\0"sv, "UTF-32LE"},
    {"\0\0\xFE\xFF"sv, "UTF-32BE"},
    {"\xFF\xFE"sv, "UTF-16LE"},
    {"\xFE\xFF"sv, "UTF-16BE"},
});

std::optional<std::string> convert(std::string input, const char* from, const char* to) {
  iconv_t converter = iconv_open(to, from);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return std::nullopt;
  std::string output(input.size() * 4, '\0');
  char* read = input.data();
  char* written = output.data();
  std::size_t unread = input.size();
  std::size_t room = output.size();
  iconv(converter, &read, &unread, &written, &room);
  iconv_close(converter);
  output.resize(output.size() - room);
  return unread == 0 ? std::optional(output) : std::nullopt;
}

}  // namespace

std::optional<Decoded> decode(std::string_view bytes) {
  const auto* marked = std::ranges::find_if(
      kMarked, [&](const Encoding& encoding) { return bytes.starts_with(encoding.mark); });
  Encoding encoding = marked == kMarked.end() ? Encoding() : *marked;
  std::optional<std::string> utf8(bytes.substr(encoding.mark.size()));
  if (encoding.charset) utf8 = convert(*utf8, encoding.charset, "UTF-8");
  if (!utf8) return std::nullopt;
  if (text::contains(*utf8, "\r\n")) encoding.line_end = "\r\n";
  return Decoded{text::replace_all(text::replace_all(*utf8, "\r\n", "\n"), "\r", "\n"), encoding};
}

std::optional<std::string> encode(std::string_view text, const Encoding& encoding) {
  std::optional bytes = text::replace_all(text, "\n", encoding.line_end);
  if (encoding.charset) bytes = convert(*bytes, "UTF-8", encoding.charset);
  if (bytes) bytes->insert(0, encoding.mark);
  return bytes;
}

bool is_utf8(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; }) ||
         convert(std::string(text), "UTF-8", "UTF-8");
}

}  // namespace accel::config
