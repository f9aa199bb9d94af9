#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "supervise/workers/worker.hpp"

namespace accel::supervise {

/// Takes snapshots of ranks, one round at a time, and each within a bounded time.
class Inspector {
 public:
  explicit Inspector(asio::io_context& io) : timer_(io) {}

  /// `then` finds the snapshots in the workers' observations.
  void inspect(std::vector<Worker*> workers, protocol::GetSnapshot request,
               std::function<void()> then);
  /// Waits for the rounds that have been asked for.
  void when_idle(std::function<void()> then) { inspect({}, {}, std::move(then)); }
  std::size_t backlog() const { return rounds_.size(); }

 private:
  struct Round {
    std::vector<Worker*> workers;
    protocol::GetSnapshot request;
    std::function<void()> then;
  };

  void begin();
  void await(double deadline);

  std::deque<Round> rounds_;
  Timer timer_;
};

}  // namespace accel::supervise
