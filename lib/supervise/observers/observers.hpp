// The supervisor's end of the observers' connections, whose messages are in
// protocol/shared/observer.hpp.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/unix_socket.hpp"
#include "protocol/channel.hpp"
#include "protocol/shared/observer.hpp"

namespace accel::supervise {

/// The connection to one process that has an observer.
class Observed {
 public:
  Observed(asio::io_context& io, Fd socket, pid_t peer);

  bool connected() const { return channel.is_open(); }

  /// Calls `then` only if the observer answers, so never after the connection has closed.
  template <typename Request>
  void ask(const Request& request, std::function<void(const typename Request::Reply&)> then,
           std::optional<double> timeout = std::nullopt) {
    channel.request(request, timeout, [then = std::move(then)](const auto& reply) {
      if (reply) then(*reply);
    });
  }

  const pid_t pid;
  protocol::Hello hello;
  double closed_at = 0;
  protocol::Handler on_message;  ///< Takes what the observer sends by itself.
  protocol::SocketChannel channel;
};

/// The socket to which the observers of one attempt connect. It refuses other users' processes.
class Observers {
 public:
  using OnHello = std::function<void(const std::shared_ptr<Observed>&)>;

  Observers(asio::io_context& io, OnHello on_hello);

  /// The socket's name, which the ranks get in ACCEL_OBSERVER.
  const std::string& name() const { return name_; }

 private:
  void accept(Fd socket, pid_t peer);

  asio::io_context& io_;
  std::string name_;
  UnixListener listener_;
  OnHello on_hello_;
  std::vector<std::shared_ptr<Observed>> connections_;
};

}  // namespace accel::supervise
