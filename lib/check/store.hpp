#pragma once

#include <functional>
#include <optional>
#include <string>

#include <accel/contract.hpp>

#include "base/events.hpp"
#include "base/network.hpp"
#include "rendezvous/store/store_client.hpp"

namespace accel::check {

/// A connection to the workers' store, which is dialled until it answers.
class Store {
 public:
  Store(asio::io_context& io, const contract::Identity& self);

  bool is_open() const { return open_; }
  /// The store's numeric address, once it is open.
  const std::string& address() const { return address_; }

  // Only while it is open.
  void set(const std::string& key, const std::string& value);
  void add(const std::string& key, int amount, std::function<void(std::int64_t sum)> then);
  void await(const std::string& key, rendezvous::StoreClient::OnValue then);

 private:
  void dial();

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
