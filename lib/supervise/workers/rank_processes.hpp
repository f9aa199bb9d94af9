// This machine's rank processes during one attempt, which lasts until their last descendant is
// gone.
#pragma once

#include <optional>

#include "supervise/observers/monitor.hpp"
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
    std::string error_folder;  ///< Takes the ranks' error files. Empty if there is none.
  };

  /// Starts the ranks.
  RankProcesses(const Shared& shared, const plan::Membership& membership);

  void stop(int signal, StopReason reason) override;
  bool stop_waiting() override;
  void kill() override;
  void abandon() override;
  void pass_on(int signal) override;
  std::string still_running() const override;
  double idle_for() override;
  void take_snapshots() override { attempt_.inspect(); }
  void stop_hung() override;
  void request_stacks() override;

  Attempt& attempt() { return attempt_; }
  Monitor& monitor() { return *monitor_; }
  /// True once all processes of the attempt are gone.
  bool are_gone() const { return are_gone_; }

 private:
  void worker_exited(Worker& worker);
  void reap_in(double seconds);
  void finish();
  void complete_outcome();
  void examine_gpus(std::function<void()> then);

  const Shared& shared_;
  const Context& context_;
  int number_;  ///< The attempt's number.
  Attempt attempt_;
  std::optional<std::uint64_t> oom_kills_before_;
  Orphans orphans_;
  std::optional<RankStarter> starter_;
  std::optional<Monitor> monitor_;
  Timer reap_timer_;
  bool are_gone_ = false;
};

}  // namespace accel::supervise
