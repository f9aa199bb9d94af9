// The envelope in which every message between accel's processes travels: one line of JSON.
//
//   {"type": "snapshot", "id": 7, "body": {"only_threads": true}}  a request
//   {"type": "reply", "id": 7, "body": {"threads": [...]}}         its reply
//   {"type": "importing", "id": 0, "body": {"active": true}}       an event, which gets no reply
//
// A message is a struct with a `kType`. A request also names the struct of its `Reply`. A receiver
// ignores an event that it does not know, and answers an unknown request with a null body.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include <nlohmann/json.hpp>

/// Defines a struct's conversion to and from JSON, for the listed fields. A missing field keeps its
/// default and an unknown one is ignored, since a worker and its launcher may differ in release.
#define ACCEL_FIELDS NLOHMANN_DEFINE_TYPE_INTRUSIVE_WITH_DEFAULT

/// Converts std::optional to and from JSON. An empty optional becomes null.
template <typename Value>
struct nlohmann::adl_serializer<std::optional<Value>> {
  static void to_json(json& out, const std::optional<Value>& value) {
    out = value ? json(*value) : json();
  }
  static void from_json(const json& in, std::optional<Value>& value) {
    value = in.is_null() ? std::nullopt : std::optional<Value>(in.get<Value>());
  }
};

namespace accel::protocol {

using Json = nlohmann::json;

inline constexpr std::string_view kReply = "reply";

struct Envelope {
  std::string type;
  std::uint64_t id = 0;  ///< Pairs a reply with its request. It is 0 for an event.
  Json body;

  ACCEL_FIELDS(Envelope, type, id, body)
};

/// Returns `envelope` as one line of JSON, without a newline. Bytes that are not UTF-8 become
/// U+FFFD.
std::string encode(const Envelope& envelope);
/// Parses a line that `encode` wrote, or returns nothing if it is malformed. The strings in the
/// body are not made safe to print.
std::optional<Envelope> decode(std::string_view line);

template <typename Value>
Json to_body(const Value& value) {
  if constexpr (std::is_empty_v<Value>) {
    return Json::object();
  } else {
    return value;
  }
}

/// Converts the JSON `body` to a Value. Returns nothing if `body` has another shape, or if the
/// Value has a method `is_valid` that returns false.
template <typename Value>
std::optional<Value> from_body(const Json& body) try {
  if (body.is_null()) return std::nullopt;
  Value value;
  if constexpr (!std::is_empty_v<Value>) body.get_to(value);
  if constexpr (requires { value.is_valid(); }) {
    if (!value.is_valid()) return std::nullopt;
  }
  return value;
} catch (const Json::exception&) {
  return std::nullopt;
}

template <typename Message>
Envelope wrap(const Message& message, std::uint64_t id = 0) {
  return {std::string(Message::kType), id, to_body(message)};
}

/// Returns the Message in `envelope`, or nothing if the body is of another type or malformed.
template <typename Message>
std::optional<Message> unwrap(const Envelope& envelope) {
  return envelope.type == Message::kType ? from_body<Message>(envelope.body) : std::nullopt;
}

/// Calls `handler` with the message in the envelope, if that is one of `Messages`. Returns whether
/// it was.
template <typename... Messages>
bool visit(const Envelope& envelope, auto&& handler) {
  const auto handle = [&](const auto& message) { return message && (handler(*message), true); };
  return (handle(unwrap<Messages>(envelope)) || ...);
}

}  // namespace accel::protocol
