// Rewrites the strings in a JSON message, either to make them safe to print or to let bytes that
// are not UTF-8 survive the trip.
#pragma once

#include <cstddef>
#include <string>

#include "protocol/shared/envelope.hpp"

namespace accel::protocol {

/// Returns `body` with each text cut to `longest` bytes and made safe for a terminal. Use it on
/// what another machine has sent.
Json printable(const Json& body, std::size_t longest = std::string::npos);

/// JSON can hold only UTF-8, but a path, an argument or a variable's value may be any bytes. This
/// replaces each text that is not UTF-8 by {"bytes": [102, 255]}.
Json protect_bytes(const Json& body);
/// Undoes `protect_bytes`.
Json restore_bytes(const Json& body);

/// Puts `message` in an Envelope for sending, as `wrap` does, but with `protect_bytes` applied so
/// that its strings arrive byte for byte.
template <typename Message>
Envelope wrap_with_bytes(const Message& message) {
  return {Message::kType, 0, protect_bytes(message)};
}

}  // namespace accel::protocol
