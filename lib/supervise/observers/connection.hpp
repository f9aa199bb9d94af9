// The supervisor's connection to one observer: accel's code inside a rank's process, which reports
// on its progress, stacks and errors. Their messages are in protocol/shared/observer.hpp.
#pragma once

#include <functional>
#include <optional>

#include "protocol/channel.hpp"
#include "protocol/shared/observer.hpp"

namespace accel::supervise {

class ObserverConnection {
 public:
  ObserverConnection(asio::io_context& io, Fd socket, pid_t peer)
      : pid(peer),
        channel(
            io, std::move(socket), protocol::kLongestObserverLine,
            [this](const protocol::Envelope& message, const protocol::OnReply& reply) {
              // The handler is copied because it may replace `on_message`.
              if (const auto handler = on_message) handler(message, reply);
            },
            [this] { closed_at = now(); }) {}

  bool connected() const { return channel.is_open(); }

  /// Calls `then` only if the observer answers, so never after the connection has closed.
  template <typename Request>
  void ask(const Request& request, std::function<void(const typename Request::Reply&)> then,
           std::optional<double> timeout = std::nullopt) {
    channel.request(request, timeout, [then = std::move(then)](const auto& reply) {
      if (reply) then(*reply);
    });
  }

  const pid_t pid;  ///< The process in which the observer runs.
  protocol::Hello hello;
  double closed_at = 0;
  protocol::Handler on_message;  ///< Handles the events that the observer sends unasked.
  protocol::SocketChannel channel;
};

}  // namespace accel::supervise
