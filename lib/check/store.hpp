// The checks' own connection to the c10d store that the workers use.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include <accel/contract.hpp>

#include "base/events.hpp"
#include "base/network.hpp"
#include "rendezvous/store/store_client.hpp"

namespace accel::check {

/// Keeps trying to connect until the store answers. All keys get a prefix for the current attempt.
class Store {
 public:
  Store(asio::io_context& io, const contract::Identity& self);

  bool is_open() const { return open_; }
  /// Returns the store's numeric address, which is valid once is_open() is true.
  const std::string& address() const { return address_; }

  // These three operations may be called only after is_open() has become true.
  void set(const std::string& key, const std::string& value);
  void add(const std::string& key, int amount, std::function<void(std::int64_t sum)> then);
  void await(const std::string& key, rendezvous::StoreClient::OnValue then);

 private:
  void connect();

  asio::io_context& io_;
  const contract::Identity& self_;
  std::string prefix_;
  std::string address_;
  Resolver resolver_;
  Timer retry_;
  std::optional<rendezvous::StoreClient> client_;
  std::size_t tries_ = 0;
  bool open_ = false;
};

}  // namespace accel::check
