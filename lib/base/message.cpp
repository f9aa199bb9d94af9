#include "base/message.hpp"

#include <functional>
#include <stdexcept>

#include <fmt/format.h>

#include "base/text.hpp"

namespace accel::message {
namespace {

using nlohmann::json;

/// JSON holds only UTF-8, so all that is not ASCII is written as in a URL.
std::string escape(std::string_view bytes) {
  std::string escaped;
  for (const unsigned char byte : bytes) {
    escaped += byte < 0x80 && byte != '%' ? std::string(1, byte) : fmt::format("%{:02x}", byte);
  }
  return escaped;
}

std::string unescape(const std::string& escaped) {
  std::string bytes;
  for (std::size_t at = 0; at < escaped.size(); at += escaped[at] == '%' ? 3 : 1) {
    bytes += escaped[at] == '%' ? std::stoi(escaped.substr(at + 1, 2), nullptr, 16) : escaped[at];
  }
  return bytes;
}

json with_texts_changed(const json& value,
                        const std::function<std::string(const std::string&)>& change,
                        int depth = 0) {
  constexpr int kDeepest = 16;
  if (depth > kDeepest) throw std::length_error("the message is nested too deeply");
  if (value.is_string()) return change(value);
  if (!value.is_structured()) return value;
  json changed(value.type());
  for (auto part = value.begin(); part != value.end(); ++part) {
    json& place = value.is_array() ? changed.emplace_back() : changed[change(part.key())];
    place = with_texts_changed(*part, change, depth + 1);
  }
  return changed;
}

}  // namespace

std::string encode(const json& message) { return with_texts_changed(message, escape).dump(); }

json parse(std::string_view bytes, Longest longest) {
  return with_texts_changed(json::parse(bytes), [&](const std::string& escaped) {
    return longest ? text::printable(unescape(escaped).substr(0, *longest)) : unescape(escaped);
  });
}

}  // namespace accel::message
