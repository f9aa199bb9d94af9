#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>

#include "supervise/child.hpp"
#include "supervise/uplink.hpp"

namespace accel::supervise {

/// An ssh or mpirun process, as the way to the Uplink behind it. The job's output goes to the
/// consoles.
class Downlink : public Child {
 public:
  Downlink(const Context& context, int number, const plan::RemoteJob& job,
           std::function<void(const Reply&)> on_reply);

  void connect(Command command, std::function<void(ExitStatus)> on_exit);
  /// Sends an Order, or before those the job.
  void send(const nlohmann::json& message);

  /// Whether accel has started at the other end.
  bool greeted() const { return streams_[1].part != Part::before; }
  /// Whether all of the job's output has come.
  bool finished() const {
    return streams_[0].part == Part::after && streams_[1].part == Part::after;
  }
  /// Whether anything has come since the last call.
  bool heard() { return std::exchange(heard_, false); }
  /// The end of what ssh and the host's login scripts said before accel started.
  const std::string& complaints() const { return complaints_; }

 private:
  enum class Part { before, job, after };

  struct Stream {
    Part part;
    std::string held;  ///< What may be the start of a reply.
  };

  static Relay::Options relay(Downlink* self, Console& console, int number, std::size_t stream);
  void sift(Stream& stream, std::string_view bytes, const Relay::Sink& show);
  void flush();

  asio::io_context& io_;
  std::string marker_;
  std::function<void(const Reply&)> on_reply_;
  std::array<Stream, 2> streams_;
  std::string complaints_;
  bool heard_ = false;
  std::optional<Watch> input_;
  std::string unsent_;
};

}  // namespace accel::supervise
