#include "protocol/texts.hpp"

#include "base/text.hpp"

namespace accel::protocol {
namespace {

constexpr auto kBytes = "bytes";

Json with_children_changed(Json value, const std::function<Json(const Json&)>& change) {
  if (value.is_structured()) std::transform(value.begin(), value.end(), value.begin(), change);
  return value;
}

bool is_utf8(const Json& text) try {
  return !text.dump().empty();
} catch (const Json::type_error&) {
  return false;
}

}  // namespace

Json printable(const Json& body, std::size_t longest) {
  const auto clean = [=](std::string_view text) {
    return text::printable(text.substr(0, longest));
  };
  if (body.is_string()) return clean(body.get_ref<const std::string&>());
  if (!body.is_structured()) return body;
  Json cleaned(body.type());
  for (auto child = body.begin(); child != body.end(); ++child) {
    Json& place = body.is_array() ? cleaned.emplace_back() : cleaned[clean(child.key())];
    place = printable(*child, longest);
  }
  return cleaned;
}

Json protect_bytes(const Json& body) {
  if (!body.is_string() || is_utf8(body)) return with_children_changed(body, protect_bytes);
  const auto& text = body.get_ref<const std::string&>();
  return {{kBytes, std::vector<std::uint8_t>(text.begin(), text.end())}};
}

Json restore_bytes(const Json& body) {
  const bool is_protected = body.size() == 1 && body.contains(kBytes) && body[kBytes].is_array() &&
                            std::ranges::all_of(body[kBytes], &Json::is_number);
  if (!is_protected) return with_children_changed(body, restore_bytes);
  const auto bytes = body[kBytes].get<std::vector<std::uint8_t>>();
  return std::string(bytes.begin(), bytes.end());
}

}  // namespace accel::protocol
