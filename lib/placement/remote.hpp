#pragma once

#include <deque>
#include <optional>
#include <string>

#include <asio/posix/stream_descriptor.hpp>

#include "base/children.hpp"
#include "base/os/error.hpp"
#include "placement/frames.hpp"
#include "placement/layout.hpp"
#include "supervise/relay.hpp"

namespace accel::placement {

/// The agent on one host, seen through the ssh that started it. Its output goes to the consoles.
class Remote {
 public:
  class Listener {
   public:
    virtual void greeted(std::size_t host, const Whereabouts& whereabouts) = 0;
    virtual void spoke(std::size_t host, const Frame& words) = 0;
    /// The host's launcher has ended, and all its output has come.
    virtual void exited(std::size_t host, const ExitStatus& status) = 0;
    /// The connection was never made, or closed before that.
    virtual void failed(std::size_t host, const Error& error) = 0;

   protected:
    ~Listener() = default;
  };

  Remote(asio::io_context& io, Children& children, supervise::Consoles& consoles, std::size_t index,
         std::string name, Command command, Listener& listener);

  void send(const Frame& frame);
  /// Ends ssh, and so whatever it started. The listener hears no more.
  void hang_up();
  /// Writes out the last of the output.
  void finish();
  bool is_mid_line() const { return out_.is_mid_line() || err_.is_mid_line(); }

 private:
  using Stream = asio::posix::stream_descriptor;

  void write_next();
  void read();
  void take_frames();
  void take(const Frame& frame);
  void report_failure();

  std::size_t index_;
  std::string name_;
  bool through_ssh_;
  Listener& listener_;
  supervise::Relay out_;
  supervise::Relay err_;
  Stream to_out_;
  Stream to_err_;
  Stream to_agent_;
  Stream from_agent_;
  Fd complaints_;
  pid_t pid_ = 0;

  std::deque<std::string> unsent_;
  std::string chunk_;
  std::string received_;
  std::string output_;  ///< On its way to a relay.
  bool greeted_ = false;
  bool closed_ = false;
  bool over_ = false;
  std::optional<ExitStatus> status_;  ///< Of ssh.
};

}  // namespace accel::placement
