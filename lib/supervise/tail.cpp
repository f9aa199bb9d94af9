#include "supervise/tail.hpp"

#include <algorithm>
#include <map>

namespace accel::supervise {

void Tail::add(bool is_stderr, std::string_view bytes) {
  // An exception's message may be 100 KiB long, and its type comes first.
  const std::size_t limit = is_stderr ? 128 << 10 : 16 << 10;
  constexpr std::size_t kSmallPiece = 4096, kMostPieces = 512;
  bytes.remove_prefix(bytes.size() - std::min(bytes.size(), limit));
  auto& [pieces, size] = streams_[is_stderr];
  if (pieces.empty() || pieces.back().turn != turn_ || pieces.back().bytes.size() > kSmallPiece) {
    pieces.push_back({++turn_});
  }
  pieces.back().bytes += bytes;
  size += bytes.size();
  while (size - pieces.front().bytes.size() >= limit || pieces.size() > kMostPieces) {
    size -= pieces.front().bytes.size();
    pieces.pop_front();
  }
}

std::vector<diagnose::Chunk> Tail::chunks() const {
  std::map<std::uint64_t, diagnose::Chunk> by_turn;
  for (const bool is_stderr : {false, true}) {
    for (const Piece& piece : streams_[is_stderr].pieces) {
      by_turn[piece.turn] = {is_stderr, piece.bytes};
    }
  }
  std::vector<diagnose::Chunk> ordered;
  ordered.reserve(by_turn.size());
  for (auto& [turn, chunk] : by_turn) ordered.push_back(std::move(chunk));
  return ordered;
}

}  // namespace accel::supervise
