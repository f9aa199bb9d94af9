#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/rank_error.hpp"

namespace accel::supervise {

/// The end of a rank's two streams, in the order in which they were read.
class Tail {
 public:
  void add(bool is_stderr, std::string_view bytes);
  std::vector<analysis::Chunk> chunks() const;
  /// The last lines that are not empty, as a terminal would leave them.
  std::string last_lines(std::size_t count) const;

 private:
  struct Piece {
    std::uint64_t turn;
    std::string bytes;
  };
  struct Stream {
    std::deque<Piece> pieces;
    std::size_t size = 0;
  };

  std::array<Stream, 2> streams_;
  std::uint64_t turn_ = 0;
};

}  // namespace accel::supervise
