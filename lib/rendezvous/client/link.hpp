#pragma once

#include <deque>
#include <functional>
#include <string>

#include "base/events.hpp"
#include "rendezvous/messages.hpp"
#include "rendezvous/store/store_client.hpp"

namespace accel::rendezvous {

inline constexpr std::string_view kDropped =
    "this machine was silent for too long (--heartbeat_timeout), and was given up for lost";

/// A launcher that hears nothing gives up, and ends its ranks, within this share of the heartbeat
/// timeout. So they are gone before the coordinator, which waits for all of it, goes on.
inline constexpr double kShareOfTimeout = 0.75;

/// Between a launcher's signs of life.
double beat_interval(double timeout);

/// A launcher's two connections to the store: one to post messages, one to wait for what comes
/// back.
class Link {
 public:
  /// `silent` says that the store may well be there still.
  using OnLoss = std::function<void(const std::string& cause, bool silent)>;

  /// `process` is as in Heartbeat.
  Link(asio::io_context& io, const std::string& address, int port, std::string token,
       std::string process, const OnLoss& on_loss);

  StoreClient& reader() { return reader_; }
  StoreClient& writer() { return writer_; }

  /// Messages arrive in order. `then` is called once this one is in the inbox.
  void post(const Body& body, std::function<void()> then = nullptr);

  /// Shows life from now on, and is lost if the coordinator shows none, or has seen none.
  void keep_alive(double timeout);
  /// The time until which the coordinator is certain not to start an attempt in place of this
  /// launcher's, less a margin to kill the ranks in.
  double lease_end() const { return confirmed_at_ + timeout_ * kShareOfTimeout; }

  /// Gives the broadcast of this number, and lets the coordinator erase all earlier ones.
  void await_broadcast(std::int64_t number, StoreClient::OnValue then);
  /// Sends a heartbeat now, unless other messages are on their way.
  void show_life();

 private:
  struct Posting {
    std::string bytes;
    std::function<void()> then;
  };

  void lose(const std::string& cause, bool silent);
  void deliver();
  void beat();

  std::string token_;
  Heartbeat beat_;
  StoreClient reader_;
  StoreClient writer_;
  std::deque<Posting> postings_;

  Timer heart_;
  double interval_ = 0;
  double timeout_ = 0;
  double silence_ = 0;
  double confirmed_at_ = 0;
  std::int64_t pulse_ = 0;
  OnLoss on_loss_;
};

}  // namespace accel::rendezvous
