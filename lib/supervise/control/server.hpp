// Listens on the Unix socket through which commands such as `accel status` reach a running job.
#pragma once

#include <list>
#include <optional>

#include "base/unix_socket.hpp"
#include "protocol/channel.hpp"
#include "supervise/control/address.hpp"

namespace accel::supervise {

/// The server keeps at most 32 clients, for 15 s each, so that a stuck command cannot use up the
/// supervisor's descriptors.
class ControlServer {
 public:
  ControlServer(asio::io_context& io, const ControlAddress& address, protocol::Handler handler);

  /// Moves the socket to a new name. The clients that are connected stay.
  void listen_at(const ControlAddress& address);

 private:
  struct Client {
    Timer deadline;
    std::optional<protocol::SocketChannel> channel;
  };

  void accept(Fd socket);

  asio::io_context& io_;
  protocol::Handler handler_;
  std::list<Client> clients_;
  std::optional<UnixListener> listener_;
};

}  // namespace accel::supervise
