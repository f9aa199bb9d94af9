// Listens on the Unix socket through which `accel debug` reaches a running job.
#pragma once

#include <list>
#include <optional>

#include "base/unix_socket.hpp"
#include "supervise/control/address.hpp"
#include "supervise/debugging/switchboard.hpp"

namespace accel::supervise {

inline constexpr std::size_t kLongestDebugLine = 1 << 20;

/// Returns the name of the debug socket of the launcher that has this control socket.
inline std::string debug_socket_name(const ControlAddress& address) {
  return "debug-" + address.name();
}

/// This socket is separate from the control socket, because what arrives there may be forwarded
/// through the store. Like that socket, it accepts only this user's processes.
class DebugServer {
 public:
  DebugServer(asio::io_context& io, Switchboard& switchboard)
      : io_(io), switchboard_(switchboard) {}

  /// Opens the socket, or moves it to a new name. The clients that are connected stay.
  void listen_at(const ControlAddress& address);

 private:
  struct Client {
    std::string viewer;
    std::optional<protocol::SocketChannel> channel;
    Switchboard::Connection connection;
  };

  void accept(Fd socket);
  void handle(Client& client, const protocol::Envelope& message, const protocol::OnReply& reply);

  asio::io_context& io_;
  Switchboard& switchboard_;
  std::list<Client> clients_;
  std::optional<UnixListener> listener_;
};

}  // namespace accel::supervise
