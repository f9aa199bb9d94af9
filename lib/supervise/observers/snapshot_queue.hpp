// Asks ranks for their snapshots, one round at a time, and waits a bounded time for each round.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "supervise/workers/worker.hpp"

namespace accel::supervise {

class SnapshotQueue {
 public:
  explicit SnapshotQueue(asio::io_context& io) : timer_(io) {}

  /// Queues a round. When `then` is called, the workers' observations hold the replies.
  void request(std::vector<Worker*> workers, protocol::GetSnapshot request,
               std::function<void()> then);
  /// Calls `then` after the rounds that are already queued.
  void when_idle(std::function<void()> then) { request({}, {}, std::move(then)); }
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
