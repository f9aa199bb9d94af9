#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>

#include <accel/board.hpp>

#include "supervise/inspector.hpp"
#include "supervise/observers.hpp"
#include "supervise/worker.hpp"

namespace accel::supervise {

/// One run of this machine's ranks, and whether they make progress.
struct Attempt {
  /// `on_observer` is called for each process that has one.
  Attempt(asio::io_context& io, int ranks, std::function<void()> on_observer);

  /// Gathers the signs of progress since the last call, and asks for new ones. `excused` says that
  /// none can be expected just now.
  void look_for_progress(bool excused);
  /// The seconds without progress that count towards a hang.
  double idle_for() const;

  /// Records where the ranks stand, in their outcomes.
  void inspect(std::function<void()> then = [] {});
  /// With the ranks that still run.
  diagnose::Outcome outcome_so_far();

  contract::Board board;
  diagnose::Outcome outcome;
  std::deque<Worker> workers;
  std::optional<Observers> observers;
  Inspector inspector;
  std::set<pid_t> store_hosts;  ///< Stay until every machine's ranks have ended.
  const double began = now();
  int running = 0;
  bool paused = false;

 private:
  void greet(const std::shared_ptr<Observed>& process);

  std::function<void()> on_observer_;
  std::optional<double> worked_at_;  ///< When a rank last made progress.
  double excused_at_ = began;        ///< When there last was a reason for making none.
  double looked_at_ = began;
  std::uint64_t beats_ = 0;
};

/// As it goes to other machines.
std::string encode_outcome(const diagnose::Outcome& outcome);

}  // namespace accel::supervise
