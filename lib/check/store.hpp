// Connects `accel --check` to the job's TCPStore, PyTorch's key-value server, so that the checks on
// different ranks can exchange data without collectives.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include <accel/contract.hpp>

#include "base/events.hpp"
#include "base/network.hpp"
#include "rendezvous/store/store_client.hpp"

namespace accel::check {

/// A TCPStore client that keeps trying to connect until the server answers. It prefixes every key
/// with the number of restarts used, so that a restarted job does not read old values.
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
