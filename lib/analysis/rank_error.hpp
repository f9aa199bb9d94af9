// A rank's own error: from what its observer said, or else from the end of its output.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <accel/contract.hpp>

#include "protocol/shared/observer.hpp"

namespace accel::analysis {

/// How an error involves other ranks, so that the failure may have begun elsewhere.
enum class Trouble { own, lost_peer, timeout, mismatch, displaced };

struct RankError {
  /// A few printable lines: an exception and where it was raised, a crash and its stack, or else
  /// simply the last output.
  std::string text;
  bool is_error = false;       ///< Whether it is an exception or a crash that ended the rank.
  bool has_traceback = false;  ///< Also for one that was merely logged.
  Trouble trouble = Trouble::own;
};

/// A piece of a rank's output.
struct Chunk {
  bool is_stderr = true;
  std::string bytes;
};

/// How a rank came to its end, which says what a traceback in its output can mean.
struct Manner {
  enum class End {
    exited,
    killed,   ///< By a signal that was not accel's.
    stopped,  ///< By accel, or it still runs.
  };
  End end = End::exited;
  bool observed = false;  ///< Whether an uncaught exception would have been reported as data.
};

/// `output` is in the order in which it was read.
RankError rank_error(std::span<const Chunk> output, Manner manner = {});
RankError rank_error(const contract::ErrorRecord& record);
/// For an Ending with a chain.
RankError rank_error(const protocol::Ending& ending);

/// Whether a line of output reads like the reason for giving up.
bool sounds_fatal(std::string_view line);

/// A frame as Python's tracebacks show it.
std::string quote_frame(const protocol::Frame& frame);

/// Where the first line that opens a crash dump begins in `output`, or npos.
std::size_t find_crash_dump(std::string_view output);

/// `text` without what differs between ranks that fail alike: ranks, ports, addresses, times.
std::string fingerprint(std::string_view text);

}  // namespace accel::analysis
