#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>

#include <accel/board.hpp>

#include "supervise/observers/inspector.hpp"
#include "supervise/observers/observers.hpp"
#include "supervise/workers/orphans.hpp"
#include "supervise/workers/pending_stops.hpp"
#include "supervise/workers/worker.hpp"

namespace accel::supervise {

/// One run of this machine's ranks, and whether they make progress.
struct Attempt {
  /// `on_observer` is called for each process that has one.
  Attempt(const Context& context, int ranks, std::function<void()> on_observer);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  /// Ends the hosts of the workers' store, which stay until every machine's ranks have ended.
  ~Attempt();

  /// Gathers the signs of progress since the last call, and asks for new ones. `excused` says that
  /// none can be expected just now.
  void look_for_progress(bool excused);
  /// The seconds without progress that count towards a hang.
  double idle_for() const;

  /// Records where the ranks stand, in their outcomes.
  void inspect(std::function<void()> then = [] {});
  /// Sends a stop signal to the ranks, each at the moment when it can take it without losing a
  /// save.
  void stop_ranks(int signal, StopReason reason);
  /// How a process that a rank has left behind is to be treated.
  Orphans::Kind kind_of_orphan(pid_t pid) const;

  /// With the ranks that still run.
  analysis::Outcome outcome_so_far();

  contract::Board board;
  analysis::Outcome outcome;
  std::deque<Worker> workers;
  std::optional<Observers> observers;
  Inspector inspector;
  PendingStops pending_stops;
  const double began = now();
  int running = 0;
  bool paused = false;

 private:
  void greet(const std::shared_ptr<Observed>& process);

  Children& children_;
  std::set<pid_t> store_hosts_;
  std::function<void()> on_observer_;
  std::optional<double> worked_at_;  ///< When a rank last made progress.
  double excused_at_ = began;        ///< When there last was a reason for making none.
  double looked_at_ = began;
  std::uint64_t beats_ = 0;
};

}  // namespace accel::supervise
