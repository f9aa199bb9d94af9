// Keeps the end of a rank's stdout and stderr, so that accel can search it for the rank's error.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

#include "analysis/output.hpp"

namespace accel::supervise {

class Tail {
 public:
  /// Adds bytes that were just read. `overlaps_next` says that the other stream has unread bytes.
  void add(bool is_stderr, std::string_view bytes, bool overlaps_next = false);
  /// Returns the last pieces that together hold at least `bytes`, in the order they were read.
  analysis::Output chunks(std::size_t bytes = SIZE_MAX) const;
  /// Returns the last lines that are not empty, as a terminal would leave them.
  std::string last_lines(std::size_t count) const {
    return analysis::last_lines(chunks(count * analysis::kBytesReadPerLine), count);
  }

 private:
  struct Piece {
    std::uint64_t turn;  ///< The piece's place in the common order of both streams.
    bool overlaps_next;
    std::string bytes;
  };
  struct Stream {
    std::deque<Piece> pieces;
    std::size_t size = 0;
  };

  std::array<Stream, 2> streams_;  ///< Standard output, then standard error.
  std::uint64_t turn_ = 0;
  /// The turn of the last piece that overlaps another. Later bytes are not appended to such a
  /// piece, because their place in the order is known.
  std::uint64_t last_overlapping_turn_ = 0;
};

}  // namespace accel::supervise
