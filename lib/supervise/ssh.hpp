#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>

#include "supervise/child.hpp"
#include "supervise/uplink.hpp"

namespace accel::supervise {

/// One ssh process and the accel behind it, whose output goes to the consoles.
class Ssh : public Child {
 public:
  Ssh(const Context& context, int number, std::string marker,
      std::function<void(const Reply&)> on_reply);

  void connect(const text::Strings& argv, const plan::RemoteJob& job,
               std::function<void(ExitStatus)> on_exit);
  void send(const Order& order);

  /// Whether accel has started at the other end.
  bool greeted() const { return streams_[1].greeted; }
  /// The end of what ssh and the host's login scripts said before that.
  const std::string& complaints() const { return complaints_; }

 private:
  struct Stream {
    std::string held;  ///< What may be the start of a reply.
    bool greeted = false;
  };

  static Relay::Options relay(Ssh* self, Console& console, int number, std::size_t stream);
  void sift(Stream& stream, std::string_view bytes, const Relay::Sink& show);
  void flush();

  const Context& context_;
  std::string marker_;
  std::function<void(const Reply&)> on_reply_;
  std::array<Stream, 2> streams_;
  std::string complaints_;
  std::optional<Watch> input_;
  std::string unsent_;
};

}  // namespace accel::supervise
