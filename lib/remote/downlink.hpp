// Runs ssh or mpirun, and exchanges messages through it with the accel that it starts on a host.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>

#include "remote/framing.hpp"
#include "supervise/child.hpp"

namespace accel::remote {

/// A Downlink copies the remote job's output to this accel's stdout and stderr. It cuts the remote
/// accel's messages (see framing.hpp) out of that output, and gives them to `channel`.
class Downlink : public supervise::Child {
 public:
  using OnEvent = std::function<void(const protocol::Envelope&)>;

  Downlink(const supervise::Context& context, int number, const plan::RemoteJob& job,
           OnEvent on_event);

  /// Starts ssh or mpirun. Throws an Error if it is not installed.
  void connect(Command command, std::function<void(ExitStatus)> on_exit);

  /// True once accel has started at the other end.
  bool greeted() const { return streams_[1].part != Part::before; }
  /// True once all of the job's output has come.
  bool finished() const {
    return streams_[0].part == Part::after && streams_[1].part == Part::after;
  }
  /// Returns whether any byte has come since the last call.
  bool take_activity() { return std::exchange(has_received_, false); }
  /// The end of what ssh and the host's login scripts wrote to stderr before accel started.
  const std::string& complaints() const { return complaints_; }

  protocol::Channel channel;

 private:
  /// Whether the remote stdout or stderr is now carrying the job's output, or what ssh and login
  /// scripts print before or after it.
  enum class Part { before, job, after };

  struct Stream {
    Part part;
    std::string held;  ///< Bytes that may be the start of a message.
  };

  static supervise::Relay::Options relay(Downlink* self, supervise::Console& console, int number,
                                         std::size_t stream);
  void take_messages(Stream& stream, std::string_view bytes, const supervise::Relay::Sink& show);

  asio::io_context& io_;
  std::string marker_;
  std::array<Stream, 2> streams_;
  std::string complaints_;
  bool has_received_ = false;
  std::optional<Watch> input_;
  std::optional<LineWriter> writer_;
};

}  // namespace accel::remote
