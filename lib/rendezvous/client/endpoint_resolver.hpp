// Resolves the rendezvous endpoint, and tries its addresses until one of accel's stores answers.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/events.hpp"
#include "base/network.hpp"
#include "rendezvous/protocol_names.hpp"
#include "rendezvous/store/store_client.hpp"

namespace accel::rendezvous {

/// Recognizes accel's c10d store by reading key::kGreeting. It writes no key, so it changes nothing
/// in a store that belongs to another program.
class EndpointResolver {
 public:
  /// Is called each time the name has been resolved, and returns the addresses to try.
  using Choose = std::function<text::Strings(const text::Strings& resolved)>;
  /// The greeting's `version` is 0 if the store is accel's but its greeting is unreadable.
  using OnFound = std::function<void(const std::string& address, const Greeting& greeting)>;

  /// If `choose` is null, all of the name's addresses are tried.
  EndpointResolver(asio::io_context& io, std::string name, int port, Choose choose,
                   OnFound on_found);

  /// Looks until a store is found. Call it again if that store turns out to be of no use.
  void look();
  void stop();

  /// Returns why no store has been found so far, such as "connection refused".
  const std::string& obstacle() const { return obstacle_; }

 private:
  void try_next_address();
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
  double pause_ = 0;  ///< The seconds to wait before the name is resolved again.
  std::string obstacle_ = "no answer";
};

/// Returns the address on which this machine would listen to serve the endpoint `name`. That is one
/// of the `resolved` addresses, or kEveryAddress. Returns nothing if `name` is another machine.
std::optional<std::string> own_address(const std::string& name, const text::Strings& resolved,
                                       const std::string& host_name);

}  // namespace accel::rendezvous
