#include "placement/frames.hpp"

#include <fmt/format.h>

#include "base/os/error.hpp"

namespace accel::placement {
namespace {

constexpr std::size_t kDigits = 8;
constexpr std::int64_t kLongestBody = 16 << 20;

[[noreturn]] void garbled() {
  throw Error("a message between accel's hosts is garbled; do they have the same version?");
}

}  // namespace

std::string encode(const Frame& frame) {
  return fmt::format("{}{:0{}}", static_cast<char>(frame.kind), frame.body.size(), kDigits) +
         frame.body;
}

std::optional<Frame> take_frame(std::string& bytes) {
  constexpr std::size_t kHeader = 1 + kDigits;
  if (bytes.size() < kHeader) return std::nullopt;
  const auto size = text::to_integer(std::string_view(bytes).substr(1, kDigits));
  if (!size || *size < 0 || *size > kLongestBody) garbled();
  if (bytes.size() < kHeader + *size) return std::nullopt;
  Frame frame{static_cast<Kind>(bytes.front()), bytes.substr(kHeader, *size)};
  bytes.erase(0, kHeader + *size);
  return frame;
}

std::string pack(const text::Strings& fields) {
  std::string packed;
  for (const std::string& field : fields) packed += fmt::format("{}:", field.size()) + field;
  return packed;
}

text::Strings unpack(std::string_view packed) {
  text::Strings fields;
  while (!packed.empty()) {
    const std::size_t colon = packed.find(':');
    const auto size = text::to_integer(packed.substr(0, colon));
    if (colon == std::string_view::npos || !size || *size < 0) garbled();
    packed.remove_prefix(colon + 1);
    if (*size > std::ssize(packed)) garbled();
    fields.emplace_back(packed.substr(0, *size));
    packed.remove_prefix(*size);
  }
  return fields;
}

}  // namespace accel::placement
