// Starts, stops and reaps this machine's ranks during one attempt. The attempt lasts until their
// last descendant is gone.
#pragma once

#include <optional>

#include "supervise/autosave/autosave.hpp"
#include "supervise/checks/checks.hpp"
#include "supervise/debugging/debugger.hpp"
#include "supervise/observers/listener.hpp"
#include "supervise/observers/monitor.hpp"
#include "supervise/workers/orphans.hpp"
#include "supervise/workers/pending_stops.hpp"
#include "supervise/workers/rank_starter.hpp"

namespace accel::supervise {

class RankProcesses final : public Processes {
 public:
  /// What all attempts on this machine share.
  struct Shared {
    const Context& context;
    const plan::JobSpec& job;
    Logs& logs;
    GpuWatch& gpus;
    Preparation& preparation;
    CheckpointLog& checkpoints;
    FindingLog& findings;
    PaceHistory& history;
    AskMachines ask_all;       ///< Reaches all of the job's machines, this one included.
    std::string error_folder;  ///< The folder for the ranks' error files; empty if there is none.
  };

  /// Starts the ranks.
  RankProcesses(const Shared& shared, const plan::Membership& membership);

  void stop(int signal, StopReason reason) override;
  bool needs_time_to_save() override { return autosave_->needs_more_time(); }
  bool would_lose_work_to(int signal) const override {
    return autosave_->would_lose_work_to(signal);
  }
  bool is_being_debugged() const override { return debugger_.is_attended(); }
  bool stop_waiting() override;
  void kill() override;
  void abandon() override;
  void pass_on(int signal) override;
  std::string still_running() const override;
  double idle_for() override;
  void take_snapshots() override {
    evidence_.take_snapshots(/*for_warning=*/false, [] {});
  }
  void stop_hung() override;
  void request_stacks() override;

  /// Collects the ranks' stacks for a hang warning, and calls `then` with their analysis, unless
  /// the ranks have ended meanwhile.
  void check_hang(std::function<void(const analysis::Outcome&)> then);
  /// Returns how this machine's ranks ended, once they all have. `stop_signal` is the signal that
  /// told accel to stop, or 0.
  analysis::Outcome final_outcome(int stop_signal);

  Monitor& monitor() { return *monitor_; }
  Autosave& autosave() { return *autosave_; }
  Checks& checks() { return *checks_; }
  Debugger& debugger() { return debugger_; }
  protocol::Steps steps() const { return attempt_.steps(); }
  bool is_paused() const { return attempt_.paused; }
  double productive_seconds() const { return evidence_.progress().productive; }

 private:
  Orphans::Kind kind_of_orphan(pid_t pid) const;
  void signal_hung_ranks();
  void watch_for_blocked_ranks();
  bool kill_blocked_ranks();
  void worker_exited(Worker& worker);
  void reap_in(double seconds);
  void finish();
  void complete_outcome();
  void examine_gpus(std::function<void()> then);

  const Shared& shared_;
  const Context& context_;
  int number_;  ///< The attempt's number.
  Attempt attempt_;
  ObserverListener listener_;
  Debugger debugger_;
  SnapshotQueue snapshots_;
  EvidenceCollector evidence_;
  PendingStops pending_stops_;
  std::optional<std::uint64_t> oom_kills_before_;
  Orphans orphans_;
  std::optional<RankStarter> starter_;
  std::optional<Monitor> monitor_;
  std::optional<Autosave> autosave_;
  std::optional<Checks> checks_;
  Timer reap_timer_;
  Timer blocked_timer_;
  bool are_gone_ = false;  ///< True once all processes of the attempt are gone.
};

}  // namespace accel::supervise
