// Helpers for IP addresses, interfaces, ports and name lookup. In this file an "address" is always
// numeric, never a host name.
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

/// The address that stands for all IPv4 and IPv6 addresses of this machine.
inline constexpr auto kEveryAddress = "*";

bool is_address(const std::string& text);
bool is_loopback(const std::string& address);
/// True if `address` belongs to this machine, so that a socket can be bound to it.
bool is_local(const std::string& address);

/// Returns the local address from which this machine would send to `peer`; nullopt if there is no
/// route.
std::optional<std::string> address_towards(const std::string& peer);
/// Returns the name of the network interface that has `address`.
std::optional<std::string> interface_of(const std::string& address);
/// True if an interface whose name starts with `prefix` is running and has an IP address.
bool has_interface(std::string_view prefix);

/// Formats a host and a port: "node-a:29500", "[::1]:29500".
std::string endpoint_text(const std::string& host, int port);

/// A TCP port that is bound but not listening. The kernel does not hand the port to other programs,
/// but the job's c10d TCPStore can still listen on it.
struct ReservedPort {
  Fd socket;
  int number = 0;
};

/// Reserves port `number`, or any free port if `number` is 0. Returns nullopt if the port is in use
/// or reserved by another job.
std::optional<ReservedPort> reserve_port(int number);

/// Returns a listening TCP socket, or an empty Fd with errno set on failure.
Fd listen_on(const std::string& address, int port);

/// Marks a port as that of a job's rendezvous store, for other launchers on this machine to see.
/// The claim lasts while the returned Fd is open. The Fd is empty if another launcher holds the
/// claim.
Fd claim_port(const std::string& address, int port);

/// A TCP connection, as the machine that accepted it sees it.
struct Connection {
  std::string local_address;
  int local_port = 0;
  std::string peer_address;
  int peer_port = 0;
};

/// True if a process on this machine has this connection and its peer has not closed it. Returns
/// nullopt if the kernel does not say.
std::optional<bool> is_established(const Connection& connection);

/// Looks up host names without blocking the event loop. After the Resolver is destroyed, pending
/// lookups never call back.
class Resolver {
 public:
  explicit Resolver(asio::io_context& io);

  /// Calls `then` with the addresses of `name`. The list is empty if the name does not resolve.
  void resolve(const std::string& name, std::function<void(const text::Strings& addresses)> then);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace accel
