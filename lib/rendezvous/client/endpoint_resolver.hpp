#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/events.hpp"
#include "base/network.hpp"
#include "rendezvous/messages.hpp"
#include "rendezvous/store/store_client.hpp"

namespace accel::rendezvous {

/// Dials a name and port, over and over, until one of accel's stores greets it there. It writes
/// nothing to what it finds.
class EndpointResolver {
 public:
  /// Before each round: from what the name resolves to, the addresses to dial.
  using Choose = std::function<text::Strings(const text::Strings& resolved)>;
  using OnFound = std::function<void(const std::string& address, const Greeting& greeting)>;

  EndpointResolver(asio::io_context& io, std::string name, int port, Choose choose,
                   OnFound on_found);

  /// Starts to look, or goes on after a find that came to nothing.
  void look();
  void stop();

  /// Why nothing is found so far: "connection refused".
  const std::string& obstacle() const { return obstacle_; }

 private:
  void dial_next();
  void give_up_on_address(const std::string& obstacle);

  asio::io_context& io_;
  std::string name_;
  int port_;
  Choose choose_;
  OnFound on_found_;
  std::optional<Resolver> resolver_;
  std::optional<StoreClient> client_;
  Timer timer_;
  text::Strings untried_;
  double pause_ = 0;
  std::string obstacle_ = "no answer";
};

/// Where a launcher that may host the store would listen for the meeting place `name`: one of the
/// addresses that it resolves to, kEveryAddress, or none if that place is not this machine.
std::optional<std::string> own_address(const std::string& name, const text::Strings& resolved,
                                       const std::string& host_name);

}  // namespace accel::rendezvous
