#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace asio {
class io_context;
}

namespace accel::rendezvous {

/// One non-blocking connection to a c10d TCPStore. Requests may be made at once, and are answered
/// in order. No callback runs after the loss of the connection, or of this object.
class StoreClient {
 public:
  using OnValue = std::function<void(std::string_view value)>;
  using OnLoss = std::function<void(const std::string& cause)>;

  /// A larger value in an answer ends the connection.
  static constexpr std::size_t kLargestValue = 2 << 20;

  /// `address` is numeric.
  StoreClient(asio::io_context& io, const std::string& address, int port, OnLoss on_loss);
  StoreClient(const StoreClient&) = delete;
  StoreClient& operator=(const StoreClient&) = delete;
  ~StoreClient();

  /// The port of this end; 0 until the connection is made.
  int local_port() const;

  void set(std::string_view key, std::string_view value);
  /// Sets `key` unless it exists, and gives the value that it then has.
  void create(std::string_view key, std::string_view value, OnValue then);
  /// Sets `key` only if it exists and has the value `expected`, which must not be empty.
  void replace(std::string_view key, std::string_view expected, std::string_view value);
  void add(std::string_view key, std::int64_t amount, std::function<void(std::int64_t sum)> then);
  void erase(std::string_view key);
  /// The keys must exist.
  void get(std::string_view key, OnValue then);
  void get(const text::Strings& keys, std::function<void(const text::Strings& values)> then);
  /// Gives the value once `key` exists. The store would answer later requests first, so none may
  /// be made meanwhile.
  void await(const std::string& key, OnValue then);
  /// Hands the queued requests to the kernel, for a process whose event loop has ended.
  void flush_at_exit();

 private:
  class Connection;
  std::shared_ptr<Connection> connection_;
};

}  // namespace accel::rendezvous
