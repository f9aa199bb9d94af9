#include "supervise/output/tail.hpp"

#include <algorithm>

namespace accel::supervise {

void Tail::add(bool is_stderr, std::string_view bytes, bool overlaps_next) {
  // stderr keeps more, because an exception's type may be followed by a message of 100 KiB.
  const std::size_t limit = is_stderr ? 128 << 10 : 16 << 10;
  constexpr std::size_t kSmallPiece = 4096, kMostPieces = 512;
  bytes.remove_prefix(bytes.size() - std::min(bytes.size(), limit));
  auto& [pieces, size] = streams_[is_stderr];
  const bool appends = !overlaps_next && turn_ > last_overlapping_turn_ && !pieces.empty() &&
                       pieces.back().turn == turn_ && pieces.back().bytes.size() <= kSmallPiece;
  if (!appends) pieces.push_back({++turn_, overlaps_next});
  if (overlaps_next) last_overlapping_turn_ = turn_ + 1;
  pieces.back().bytes += bytes;
  size += bytes.size();
  while (size - pieces.front().bytes.size() >= limit || pieces.size() > kMostPieces) {
    size -= pieces.front().bytes.size();
    pieces.pop_front();
  }
}

analysis::Output Tail::chunks(std::size_t bytes) const {
  const auto &out_pieces = streams_[0].pieces, &err_pieces = streams_[1].pieces;
  auto out = out_pieces.rbegin(), err = err_pieces.rbegin();
  analysis::Output output;
  while (bytes > 0 && (out != out_pieces.rend() || err != err_pieces.rend())) {
    const bool is_stderr =
        out == out_pieces.rend() || (err != err_pieces.rend() && err->turn > out->turn);
    const Piece& piece = *(is_stderr ? err++ : out++);
    output.push_back({is_stderr, piece.bytes, piece.overlaps_next});
    bytes -= std::min(bytes, output.back().bytes.size());
  }
  std::ranges::reverse(output);
  return output;
}

}  // namespace accel::supervise
