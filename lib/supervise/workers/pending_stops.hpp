// Delays the signal that would end a rank for as long as it is saving a checkpoint or uploading.
#pragma once

#include <deque>
#include <functional>
#include <list>

#include "supervise/workers/worker.hpp"

namespace accel::supervise {

class PendingStops {
 public:
  /// What must be over before a rank gets its stop signal.
  enum class Wait {
    own_save,         ///< A save by the rank itself.
    any_save,         ///< A save by any rank on this machine, since a save may need all ranks.
    open_checkpoint,  ///< Only a checkpoint file that the rank has open.
  };

  PendingStops(asio::io_context& io, std::deque<Worker>& workers) : workers_(workers), timer_(io) {}

  /// Sends `signal` to all ranks, each at a moment when it can take the signal without losing a
  /// save.
  void signal_all(int signal, StopReason reason);
  /// Queues `stop`, which `poll` calls once the wait is over, unless the rank has exited by then.
  void add(Worker& worker, Wait wait, std::function<void()> stop);
  /// Signals each queued rank whose wait is over, and repeats on a timer while others are left.
  void poll();
  /// Signals all queued ranks now, and warns of each checkpoint or upload that this interrupts.
  /// Returns false if no rank was queued.
  bool stop_waiting();

 private:
  struct Stop {
    Worker* worker;
    Wait wait;
    std::function<void()> carry_out;
    double added_at = now();
  };

  std::deque<Worker>& workers_;
  std::list<Stop> stops_;
  Timer timer_;
};

}  // namespace accel::supervise
