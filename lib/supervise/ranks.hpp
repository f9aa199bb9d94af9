#pragma once

#include <memory>
#include <optional>

#include "rendezvous/session.hpp"
#include "supervise/hook_report.hpp"
#include "supervise/observers/monitor.hpp"
#include "supervise/workers/attempt.hpp"
#include "supervise/workers/input.hpp"
#include "supervise/workers/orphans.hpp"
#include "supervise/workers/preparation.hpp"

namespace accel::supervise {

/// This machine's ranks. An attempt lasts until the last of their descendants is gone.
class Ranks final : public Workload, private rendezvous::Session::Listener {
 public:
  /// The ranks' error files go into `error_folder`, unless that is empty.
  Ranks(const Context& context, const plan::JobSpec& job, const host::Host& host, Logs& logs,
        std::string error_folder);

  void meet() override;
  void start() override;
  void stop(int signal, StopReason reason) override;
  bool stop_waiting() override;
  void kill() override;
  void abandon() override;
  void pass_on(int signal) override;
  std::string still_running() const override;
  void conclude(int stop_signal) override;
  void leave(const Result& why, const std::function<void()>& done) override;
  void describe(const analysis::Question& question, bool whole_job,
                const analysis::MachineStatus& own, const OnStatus& then) override;

  void announce(const Notice& notice) override { session_->announce(notice); }
  double idle_for() override;
  void inspect() override { attempt_->inspect(); }
  void survey() override;
  /// Records where each rank stands, then stops them. Those with no observer are stopped in a way
  /// that makes them print their stacks.
  void stop_hung() override;
  void request_stacks() override;

 private:
  void met(const plan::Membership& membership) override;
  void noticed(const Notice& notice) override { context_.state.noticed(notice); }
  void changed(const std::string& what) override;
  void needs_python(std::function<void(const Spawner&)> then) override {
    preparation_.spare_python(std::move(then));
  }
  rendezvous::Verdict judge(const std::vector<std::string>& outcomes,
                            const rendezvous::AttemptContext& circumstances) override;
  void concluded(const rendezvous::Verdict& verdict) override;
  std::string explain(const std::vector<std::string>& outcomes) override;
  void surveyed(const std::string& explanation) override;
  void asked(const std::string& question, std::function<void(const std::string&)> answer) override;
  void broke(const Error& error) override { context_.state.broke(error); }

  // ranks.cpp: the processes.
  void start_some();
  void start_one(const plan::RankPlan& rank, Worker& worker);
  void end_starting();
  void worker_exited(Worker& worker);
  void sweep_in(double seconds);
  void sweep();
  void finish();
  void end_leftovers_of_hook(const std::function<void()>& then);
  void await_logs(const std::function<void()>& then);

  // ranks_records.cpp: what is told and kept of them.
  void record_outcome();
  void examine_gpus(std::function<void()> then);
  analysis::MachineStatus complete(analysis::MachineStatus own) const;
  void keep_attempt_report(bool final);
  void keep_run_report(bool final);
  void run_failure_hook(bool final);
  void keep_metrics(bool ended);

  const Context& context_;
  const plan::JobSpec& job_;
  Logs& logs_;
  std::string error_folder_;
  std::unique_ptr<rendezvous::Session> session_;
  GpuWatch gpus_;
  Preparation preparation_;
  Hook on_failure_;
  HookReport hook_report_;
  std::optional<render::Report> own_report_;  ///< From `judge`, with all its ranks.
  int judged_attempt_ = 0;
  plan::Membership membership_;
  std::unique_ptr<Attempt> attempt_;
  std::optional<std::uint64_t> oom_kills_before_;
  std::optional<Orphans> orphans_;
  bool swept_ = false;  ///< Whether all processes of the attempt are gone.
  Timer sweep_timer_;
  std::vector<plan::RankPlan> due_;  ///< The ranks that are yet to be started, from the last.
  Timer start_timer_;
  Input input_;
  std::optional<Monitor> monitor_;
  Timer metrics_timer_;
};

}  // namespace accel::supervise
