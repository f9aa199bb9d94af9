// One launcher's connection to the job's c10d store. Through it the launcher sends messages and
// heartbeats to the coordinator, and reads the coordinator's broadcasts.
#pragma once

#include <deque>
#include <functional>
#include <string>

#include "base/events.hpp"
#include "rendezvous/protocol_names.hpp"
#include "rendezvous/store/store_client.hpp"

namespace accel::rendezvous {

/// The cause of a lost link, when the coordinator has removed this launcher from the job.
inline constexpr std::string_view kDropped =
    "this machine was dropped from the job, because it sent no heartbeat for too long "
    "(--heartbeat_timeout)";
/// The cause of a lost link, when a message from the store is malformed.
inline constexpr auto kUnreadable = "it sent something that accel cannot read";

/// Holds two TCP connections, because a connection that waits for a key can do nothing else. The
/// reader waits for messages from the coordinator, and the writer does everything else.
class Link {
 public:
  /// Reports that the link is lost. `silent` is true if the store may well be alive, so that the
  /// other machines may restart the job without this one at any moment.
  using OnLoss = std::function<void(const std::string& cause, bool silent)>;

  /// `token` identifies this launcher to the coordinator. `liveness_socket` names an abstract Unix
  /// socket that this launcher holds until it exits; see KeepAlive.
  Link(asio::io_context& io, const std::string& address, int port, std::string token,
       std::string liveness_socket, const OnLoss& on_loss);

  const std::string& token() const { return token_; }
  StoreClient& reader() { return reader_; }
  StoreClient& writer() { return writer_; }

  /// Sends a message to the coordinator, and calls `then` once the message is in the inbox.
  /// Messages arrive in the order in which they were posted.
  void post(const StoreBody& body, std::function<void()> then = nullptr);

  /// Starts to send heartbeats. From now on the link is also lost if the coordinator's own
  /// heartbeat stops, or if the coordinator drops this launcher.
  void start_heartbeat(double timeout);
  /// Sends the coordinator a heartbeat now, unless other messages are queued for it, which also
  /// show that this launcher is alive.
  void send_keep_alive();
  /// Returns the time until which this launcher's ranks may run if the link is lost now. It leaves
  /// a margin in which to kill the ranks, before the coordinator may start another attempt.
  double lease_end() const { return confirmed_at_ + timeout_ * protocol::kLeaseShare; }

  /// Calls `then` with the broadcast of this number, once that exists. The next heartbeat tells the
  /// coordinator that this launcher no longer needs the earlier broadcasts.
  void await_broadcast(std::int64_t number, StoreClient::OnValue then);

 private:
  struct Outgoing {
    std::string bytes;
    std::function<void()> then;
  };

  void lose(const std::string& cause, bool silent);
  void deliver();
  void beat();

  std::string token_;
  KeepAlive keep_alive_;
  StoreClient reader_;
  StoreClient writer_;
  std::deque<Outgoing> outbox_;

  Timer next_beat_;
  double interval_ = 0;
  double timeout_ = 0;
  double silence_ = 0;       ///< The seconds since `coordinator_ticks_` last changed.
  double confirmed_at_ = 0;  ///< The last time at which this launcher was certainly in the job.
  std::int64_t coordinator_ticks_ = 0;
  OnLoss on_loss_;
};

}  // namespace accel::rendezvous
