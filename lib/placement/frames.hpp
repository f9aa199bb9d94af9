// What the placing launcher and its agent on a host say over ssh's standard input and output.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace accel::placement {

/// Starts the agent's output. Whatever comes before it is from the host's login scripts.
inline constexpr std::string_view kPreamble =
    "\x01"
    "accel agent 1\x02";

enum class Kind : char {
  // From the agent.
  greeting = 'G',  ///< Fields: a free port, and the client's and the server's address for sshd.
  out = 'O',
  err = 'E',
  info = 'i',
  warning = 'w',
  error = 'e',
  exit = 'X',  ///< Fields: the launcher's exit code and signal.
  // To it.
  request = 'R',
  signal = 'S',
};

struct Frame {
  Kind kind;
  std::string body;
};

std::string encode(const Frame& frame);

/// Removes the first frame from `bytes` if all of it is there. Throws an Error if it is too long.
std::optional<Frame> take_frame(std::string& bytes);

/// Any texts as one, byte for byte.
std::string pack(const text::Strings& fields);
/// Throws an Error if `packed` is not what `pack` gives.
text::Strings unpack(std::string_view packed);

}  // namespace accel::placement
