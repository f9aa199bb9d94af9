// Limits how long this launcher's ranks may keep running after the launcher has lost the store.
#pragma once

#include "base/events.hpp"
#include "rendezvous/session.hpp"

namespace accel::rendezvous {

/// A lease is permission that expires unless it is renewed. Each heartbeat that reaches the store
/// renews this one. Once it has expired, the coordinator may start a new attempt without this
/// machine, so the ranks must be dead by then. Fence is the coordinator's side of this agreement.
class RankLease {
 public:
  RankLease(asio::io_context& io, Session::Listener& listener) : listener_(listener), timer_(io) {}

  void ranks_started() { ranks_run_ = true; }
  void ranks_ended();
  bool ranks_run() const { return ranks_run_; }

  /// Records the time by which the ranks must be dead if the store is lost. That has no effect
  /// until `kill_at_expiry` is called.
  void set_expiry(double time) { expiry_ = time; }
  /// Has the Session::Listener kill the ranks at the time from `set_expiry`, unless they end first.
  void kill_at_expiry() { kill_in(expiry_ - now()); }
  /// Has the listener kill the ranks on the next turn of the event loop.
  void kill_now() { kill_in(0); }
  /// Cancels the scheduled kill of the ranks, because this launcher has reached a coordinator that
  /// will wait for them to end. Does nothing once the time from `set_expiry` has passed.
  void renew();

 private:
  void kill_in(double seconds);

  Session::Listener& listener_;
  Timer timer_;
  bool ranks_run_ = false;
  double expiry_ = 0;
};

}  // namespace accel::rendezvous
