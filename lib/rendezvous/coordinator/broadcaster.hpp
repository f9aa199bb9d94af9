// Writes the coordinator's messages to the store, and tracks which keys can be erased again.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <utility>

#include "base/text.hpp"
#include "rendezvous/protocol_names.hpp"

namespace accel::rendezvous {

class Broadcaster {
 public:
  /// Sets `key` in the store.
  using Put = std::function<void(const std::string& key, const StoreBody& body)>;

  explicit Broadcaster(Put put) : put_(std::move(put)) {}

  /// Stores a message under a key of its own, for one launcher to read.
  void put(const std::string& key, const StoreBody& body) const { put_(key, body); }
  /// Appends a message to the list of broadcasts, which all launchers read.
  void broadcast(const StoreBody& body);
  /// Returns how many broadcasts there have been, which is also the number of the next one.
  std::int64_t count() const { return count_; }

  /// Queues a line that tells the user of a machine arriving, leaving or sitting out.
  void add_change(std::string line) { changes_.push_back(std::move(line)); }
  /// Broadcasts the queued lines. It drops all but a few, so that losing a thousand machines at
  /// once does not make a thousand broadcasts.
  void flush_changes();

  /// Marks the store key `key` for erasing, once every launcher has read the next broadcast.
  void retire(std::string key) { retired_.emplace_back(count_, std::move(key)); }
  /// Returns and forgets the keys that are obsolete, given that every launcher has read all
  /// broadcasts before number `first_unread`.
  text::Strings take_obsolete_keys(std::int64_t first_unread);

 private:
  Put put_;
  std::int64_t count_ = 0;
  text::Strings changes_;
  /// Keys, oldest first, each with the broadcast after which a launcher no longer needs the key.
  std::deque<std::pair<std::int64_t, std::string>> retired_;
};

}  // namespace accel::rendezvous
