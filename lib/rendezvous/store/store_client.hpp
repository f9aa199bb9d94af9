// A non-blocking client for PyTorch's c10d TCPStore.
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

/// Holds one connection. Requests may be made before the connection is open, and are answered in
/// order. No callback runs once the connection is lost or this object is destroyed.
class StoreClient {
 public:
  using OnValue = std::function<void(std::string_view value)>;
  using OnLoss = std::function<void(const std::string& cause)>;

  /// The client closes the connection if the store sends a value of more bytes than this.
  static constexpr std::size_t kLargestValue = 2 << 20;

  /// `address` must be an IP address, not a name.
  StoreClient(asio::io_context& io, const std::string& address, int port, OnLoss on_loss);
  StoreClient(const StoreClient&) = delete;
  StoreClient& operator=(const StoreClient&) = delete;
  ~StoreClient();

  /// Returns the port of this end of the connection, or 0 until the connection is open.
  int local_port() const;

  void set(std::string_view key, std::string_view value);
  /// Sets `key` unless it exists, and calls `then` with the value that the key has afterwards.
  void create(std::string_view key, std::string_view value, OnValue then);
  /// Sets `key` only if it exists and has the value `expected`, which must not be empty.
  void replace(std::string_view key, std::string_view expected, std::string_view value);
  void add(std::string_view key, std::int64_t amount, std::function<void(std::int64_t sum)> then);
  void erase(std::string_view key);
  /// Reads one key or several, which must exist.
  void get(std::string_view key, OnValue then);
  void get(const text::Strings& keys, std::function<void(const text::Strings& values)> then);
  /// Calls `then` with the value once `key` exists. Make no other request until then, because the
  /// store would answer that request first.
  void await(const std::string& key, OnValue then);
  /// Hands the queued requests to the kernel, for a process whose event loop has ended.
  void flush_at_exit();

 private:
  class Connection;
  std::shared_ptr<Connection> connection_;
};

}  // namespace accel::rendezvous
