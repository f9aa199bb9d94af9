#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/events.hpp"
#include "rendezvous/coordinator.hpp"
#include "rendezvous/network.hpp"
#include "rendezvous/store_client.hpp"
#include "rendezvous/store_host.hpp"

namespace accel::rendezvous {

/// What one launcher runs for all: the store, and a Coordinator that is fed from its inbox.
class Hub {
 public:
  struct Owner {
    Hello hello;
    std::string token;
    double heartbeat_timeout = 0;
  };

  Hub(asio::io_context& io, Children& children, Command store, Venue venue, const Owner& owner,
      std::function<void(const Error&)> on_death);

  const std::string& address() const { return address_; }

  /// Ends the store once no launcher needs it, or after `patience` seconds, then calls `done`.
  void close(double patience, std::function<void()> done);

 private:
  void read_inbox();
  void tick();
  void watch(const std::string& token, const Beat& beat);
  void report_closed_connections();
  void skip_unused_tickets();
  void close_if_deserted();
  void shut();

  std::string address_;
  int port_;
  double tick_;
  StoreHost host_;
  std::optional<StoreClient> reader_;
  std::optional<StoreClient> writer_;
  Coordinator coordinator_;
  Timer ticker_;
  Timer closing_;
  std::function<void()> on_closed_;

  std::int64_t next_ticket_ = 1;
  std::int64_t tickets_ = 0;  ///< How many had been taken at the last tick.
  double stalled_ = 0;
  std::map<std::string, Connection> watched_;  ///< By token.
};

}  // namespace accel::rendezvous
