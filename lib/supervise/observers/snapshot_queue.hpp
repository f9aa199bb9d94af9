// Asks ranks for snapshots (their stacks and pending collectives). Each request to a set of ranks
// is a round; rounds run one at a time, and each waits a few seconds at most for the replies.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "supervise/workers/worker.hpp"

namespace accel::supervise {

class SnapshotQueue {
 public:
  explicit SnapshotQueue(asio::io_context& io) : timer_(io) {}

  /// Queues a request to `workers`. When `then` is called, each Worker::observation holds whatever
  /// replies came in time.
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
