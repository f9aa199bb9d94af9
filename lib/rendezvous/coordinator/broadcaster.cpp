#include "rendezvous/coordinator/broadcaster.hpp"

#include <fmt/format.h>

#include "rendezvous/store/keys.hpp"

namespace accel::rendezvous {

void Broadcaster::broadcast(const StoreBody& body) {
  retire(key::broadcast(count_));
  put_(key::broadcast(count_++), body);
}

void Broadcaster::flush_changes() {
  constexpr std::size_t kMostLines = 4;
  text::Strings lines = std::exchange(changes_, {});
  if (lines.size() > kMostLines) {
    lines[kMostLines - 2] = fmt::format("and {} more such changes", lines.size() - kMostLines + 1);
    lines.erase(lines.begin() + kMostLines - 1, lines.end() - 1);
  }
  for (const std::string& line : lines) broadcast(MembershipChange{line});
}

text::Strings Broadcaster::take_obsolete_keys(std::int64_t first_unread) {
  text::Strings keys;
  for (; !retired_.empty() && retired_.front().first < first_unread; retired_.pop_front())
    keys.push_back(std::move(retired_.front().second));
  return keys;
}

}  // namespace accel::rendezvous
