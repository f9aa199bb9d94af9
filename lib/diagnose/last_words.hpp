// Finding a rank's own error in the end of its stderr.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <accel/contract.hpp>

namespace accel::diagnose {

struct LastWords {
  /// A few printable lines: an exception and where it was raised, a crash and its stack, or else
  /// simply the last output.
  std::string text;
  bool is_error = false;  ///< Whether it is an exception or a crash, and not just output.
  /// Whether it tells of a lost or silent peer, and so of a failure that began elsewhere.
  bool blames_peer = false;
};

LastWords last_words(std::string_view stderr_tail,
                     const std::optional<contract::ErrorRecord>& record = std::nullopt);

/// Where the first line that opens a crash dump begins in `output`, or npos.
std::size_t find_crash_dump(std::string_view output);

/// `text` without what differs between ranks that fail alike: ranks, ports, addresses, times.
std::string fingerprint(std::string_view text);

}  // namespace accel::diagnose
