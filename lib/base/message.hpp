// The one encoding of what accel's processes say to one another: a line of JSON. A message is any
// type that nlohmann_json's type macros describe, or a variant of such types.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include <nlohmann/json.hpp>

namespace accel::message {

/// Texts need not be UTF-8: they arrive byte for byte.
std::string encode(const nlohmann::json& message);

/// What `decode` does to texts that may be anybody's: makes them printable, and no longer than
/// this.
using Longest = std::optional<std::size_t>;

/// Throws a std::exception for bytes that `encode` did not make.
nlohmann::json parse(std::string_view bytes, Longest longest);

/// None if the bytes are not a message of this type.
template <typename Message>
std::optional<Message> decode(std::string_view bytes, Longest longest = std::nullopt) try {
  return parse(bytes, longest).get<Message>();
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace accel::message

/// A variant travels as its index and, unless that says all, its value.
template <typename... Kinds>
struct nlohmann::adl_serializer<std::variant<Kinds...>> {
  static void to_json(json& array, const std::variant<Kinds...>& variant) {
    array = json::array({variant.index()});
    std::visit(
        [&]<typename Kind>(const Kind& value) {
          if constexpr (!std::is_empty_v<Kind>) array.push_back(value);
        },
        variant);
  }

  static void from_json(const json& array, std::variant<Kinds...>& variant) {
    constexpr std::array kReaders{&read<Kinds>...};
    variant = kReaders.at(array.at(0).get<std::size_t>())(array);
  }

  template <typename Kind>
  static std::variant<Kinds...> read(const json& array) {
    Kind value;
    if constexpr (!std::is_empty_v<Kind>) array.at(1).get_to(value);
    return value;
  }
};
