// Starts an attempt's ranks in batches, so that the event loop takes signals and keeps up its
// heartbeats in between.
#pragma once

#include <functional>
#include <vector>

#include "supervise/workers/attempt.hpp"
#include "supervise/workers/input.hpp"
#include "supervise/workers/preparation.hpp"

namespace accel::supervise {

class RankStarter {
 public:
  /// `plans` are in the order of the attempt's workers. `on_exit` is called for each rank that
  /// exits, and `on_error` if a rank cannot be executed. The first rank starts in the loop's next
  /// turn.
  RankStarter(const Context& context, const plan::JobSpec& job, Preparation& preparation,
              Attempt& attempt, std::vector<plan::RankPlan> plans,
              std::function<void(Worker&)> on_exit, std::function<void()> on_error);

  /// True once no rank is left to be started.
  bool is_done() const { return next_ == plans_.size(); }
  /// Goes on starting ranks after the job was suspended.
  void resume();
  /// Starts no more ranks. The ranks that were not started count as stopped.
  void cancel();

 private:
  void start_batch();
  void start(const plan::RankPlan& rank, Worker& worker);

  const Context& context_;
  const plan::JobSpec& job_;
  Preparation& preparation_;
  Attempt& attempt_;
  std::vector<plan::RankPlan> plans_;
  std::size_t next_ = 0;  ///< The index of the next rank to start.
  std::function<void(Worker&)> on_exit_;
  std::function<void()> on_error_;
  Input input_;
  Timer timer_;
};

}  // namespace accel::supervise
