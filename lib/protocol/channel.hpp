// One end of a connection between two of accel's processes, which carries lines of JSON (see
// shared/envelope.hpp). It sends events and requests, and matches each reply to its request.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/lines.hpp"
#include "protocol/shared/envelope.hpp"

namespace accel::protocol {

/// Takes the body of a reply. The body is null if the request was not understood or not answered.
using OnReply = std::function<void(const Json& body)>;
/// Handles an event or a request from the peer. For a request it must call `reply` exactly once,
/// either immediately or later.
using Handler = std::function<void(const Envelope& message, const OnReply& reply)>;

/// A channel that is destroyed never calls back. A callback may destroy the channel.
class Channel {
 public:
  using WriteLine = std::function<void(std::string_view line)>;

  /// The channel does no I/O itself. It hands each outgoing line to `write`, and its owner passes
  /// each incoming line to `receive`. `handler` gets the peer's events and requests.
  Channel(asio::io_context& io, WriteLine write, Handler handler);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  /// Handles one line from the peer. Returns false if `line` is not a JSON Envelope.
  bool receive(std::string_view line);
  /// Gives a null reply to every request that still waits, and to all later ones.
  void close();
  bool is_open() const;

  void send(const Envelope& event);
  /// Sends `request`, and later calls `then` from the event loop with the reply's body, or with
  /// null if no reply has come after `timeout` seconds.
  void request(Envelope request, std::optional<double> timeout, OnReply then);

  template <typename Request>
  void request(const Request& typed, std::optional<double> timeout,
               std::function<void(std::optional<typename Request::Reply>)> then) {
    request(wrap(typed), timeout, [then = std::move(then)](const Json& body) {
      then(from_body<typename Request::Reply>(body));
    });
  }

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// A Channel over a connected socket.
class SocketChannel : public Channel {
 public:
  /// The connection ends, and `on_close` is called, when the peer closes it or sends a line that is
  /// not a JSON Envelope or is longer than `longest_line` bytes.
  SocketChannel(asio::io_context& io, Fd socket, std::size_t longest_line, Handler handler,
                std::function<void()> on_close);

 private:
  void disconnect();

  std::optional<LineReader> reader_;
  std::optional<LineWriter> writer_;
  std::function<void()> on_close_;
};

}  // namespace accel::protocol
