#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <set>

#include <accel/board.hpp>

#include "diagnose/outcome.hpp"
#include "supervise/worker.hpp"

namespace accel::supervise {

/// One run of this launcher's ranks, from their start until the last of their descendants is gone.
/// It does what it is told; when to stop is the supervisor's decision.
class Attempt {
 public:
  struct Events {
    /// A rank ended badly by itself. It `may_be_victim` of a rank that has yet to exit.
    std::function<void(bool may_be_victim)> failed;
    std::function<void(const diagnose::Outcome&)> ended;
  };

  Attempt(const Stage& stage, int local_ranks, Events events);

  void start(const plan::Membership& membership, const std::string& error_folder);

  /// Sends `signal` once, and SIGKILL after the shutdown timeout.
  void stop(int signal, contract::StopReason reason);
  /// Records where each rank stands, then stops them in ways that make them print their stacks.
  void stop_hung();
  void kill();
  void pass_on(int signal);

  /// Seconds since any rank's last heartbeat or, for ranks that have none, last output.
  double idle_for();

 private:
  void worker_exited(Worker& worker);
  void begin_stopping(contract::StopReason reason);
  void sweep();
  void finish();

  const Stage& stage_;
  Events events_;
  contract::Board board_;
  std::deque<Worker> workers_;
  diagnose::Outcome outcome_;
  std::optional<std::uint64_t> oom_kills_before_;
  double began_ = now();
  double last_progress_ = now();
  std::uint64_t beats_ = 0;
  int running_ = 0;
  bool stopping_ = false;
  bool paused_ = false;
  std::optional<double> killed_at_;
  std::set<int> signals_sent_;
  std::set<pid_t> strays_told_;
  Timer kill_timer_;
  Timer sweep_timer_;
};

}  // namespace accel::supervise
