// Names, addresses, interfaces and sockets. An address is always numeric.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/os/fd.hpp"
#include "base/text.hpp"

namespace asio {
class io_context;
}

namespace accel {

/// Stands for every address of this machine, of both families.
inline constexpr auto kEveryAddress = "*";

bool is_address(const std::string& text);
bool is_loopback(const std::string& address);
/// Whether a socket can be bound to `address`.
bool is_local(const std::string& address);

/// The address that this machine sends from to reach `peer`.
std::optional<std::string> address_towards(const std::string& peer);
/// The name of the interface that has `address`.
std::optional<std::string> interface_of(const std::string& address);
/// Whether an interface whose name starts so is running, and has an address.
bool has_interface(std::string_view prefix);

/// "node-a:29500", "[::1]:29500"
std::string endpoint_text(const std::string& host, int port);

/// A TCP port that is bound but not listening. The kernel gives it to nobody else, while a store
/// can still listen on it.
struct ReservedPort {
  Fd socket;
  int number = 0;
};

/// Reserves `number`, or any free port for 0. None if it is in use, or reserved by another job.
std::optional<ReservedPort> reserve_port(int number);

/// A listening socket. Empty, with errno set, if there can be none.
Fd listen_on(const std::string& address, int port);

/// Tells this machine's other launchers, while it is open, that accel has that port. Empty if
/// another holds the claim.
Fd claim_port(const std::string& address, int port);

/// A TCP connection, as the machine that accepted it sees it.
struct Connection {
  std::string local_address;
  int local_port = 0;
  std::string peer_address;
  int peer_port = 0;
};

/// Whether some process of this machine has that connection, and its peer has not closed it. None
/// if the kernel does not say.
std::optional<bool> is_established(const Connection& connection);

/// Looks names up without blocking. Destroying it drops the answer.
class Resolver {
 public:
  explicit Resolver(asio::io_context& io);

  /// Gives no address for a name that does not resolve.
  void resolve(const std::string& name, std::function<void(const text::Strings& addresses)> then);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace accel
