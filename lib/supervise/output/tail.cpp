#include "supervise/output/tail.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "base/text.hpp"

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

std::vector<analysis::Chunk> Tail::chunks() const {
  std::map<std::uint64_t, analysis::Chunk> by_turn;
  for (const bool is_stderr : {false, true}) {
    for (const Piece& piece : streams_[is_stderr].pieces) {
      by_turn[piece.turn] = {is_stderr, piece.bytes};
    }
  }
  std::vector<analysis::Chunk> ordered;
  ordered.reserve(by_turn.size());
  for (auto& [turn, chunk] : by_turn) ordered.push_back(std::move(chunk));
  return ordered;
}

std::string Tail::last_lines(std::size_t count) const {
  constexpr std::size_t kLongestLine = 300, kRoomForALine = 2048;
  std::string end;
  auto out = streams_[0].pieces.rbegin(), err = streams_[1].pieces.rbegin();
  std::optional<bool> last_was_stderr;
  for (std::size_t room = count * kRoomForALine; room > 0;) {
    const bool has_out = out != streams_[0].pieces.rend(),
               has_err = err != streams_[1].pieces.rend();
    if (!has_out && !has_err) break;
    const bool is_stderr = !has_out || (has_err && err->turn > out->turn);
    const std::string& bytes = (is_stderr ? err++ : out++)->bytes;
    if (std::exchange(last_was_stderr, is_stderr) != is_stderr) end.insert(0, "\n");
    const std::size_t size = std::min(room, bytes.size());
    end.insert(0, bytes, bytes.size() - size);
    room -= size;
  }
  text::Strings lines;
  for (const std::string& whole : text::split(end, "\n") | std::views::reverse) {
    if (lines.size() == count) break;
    const std::string_view bar = text::trim(whole, "\r");
    std::string line = text::printable(bar.substr(bar.rfind('\r') + 1));
    if (line.size() > kLongestLine) line = text::printable(line.substr(0, kLongestLine)) + "...";
    if (!text::trim(line).empty()) lines.insert(lines.begin(), std::move(line));
  }
  return text::join(lines, "\n");
}

}  // namespace accel::supervise
