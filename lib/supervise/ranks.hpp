#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>

#include "rendezvous/session.hpp"
#include "supervise/worker.hpp"

namespace accel::supervise {

/// This machine's ranks. An attempt lasts until the last of their descendants is gone.
class Ranks final : public Workload, private rendezvous::Session::Listener {
 public:
  /// The ranks' error files go into `error_folder`, unless that is empty.
  Ranks(const Context& context, const plan::JobSpec& job, const host::Host& host, Logs& logs,
        std::string error_folder);

  void meet(int attempt) override { session_->meet(attempt); }
  void start() override;
  void stop(int signal, StopReason reason) override;
  void kill() override;
  void abandon() override;
  void pass_on(int signal) override;
  std::string still_running() const override;
  void conclude(int stop_signal) override;
  void leave(const Result& why, const std::function<void()>& done) override;

  void announce(const Notice& notice) override { session_->announce(notice); }
  double idle_for() override;
  void inspect() override;
  void survey() override;
  /// Records where each rank stands, then stops them. Those with no observer are stopped in a way
  /// that makes them print their stacks.
  void stop_hung() override;
  void request_stacks() override;

 private:
  struct Attempt {
    contract::Board board;
    diagnose::Outcome outcome;
    std::optional<std::uint64_t> oom_kills_before;
    std::deque<Worker> workers;
    std::unique_ptr<Observers> observers;
    std::set<pid_t> store_hosts;  ///< Stay until every machine's ranks have ended.
    double began = now();
    std::optional<double> worked_at;  ///< When a rank last made progress.
    double excused_at = now();        ///< When there last was a reason for making none.
    std::uint64_t beats = 0;
    std::vector<std::function<void()>> after_inspection;
    int running = 0;
    bool paused = false;
    bool killed = false;
    std::set<pid_t> strays_told;
  };

  void met(const plan::Membership& membership) override;
  void noticed(const Notice& notice) override { context_.state.noticed(notice); }
  void concluded(const std::vector<std::string>& outcomes) override;
  void surveyed(const std::vector<std::string>& outcomes) override;
  void broke(const Error& error) override { context_.state.broke(error); }

  void greet(const std::shared_ptr<Observed>& process);
  void worker_exited(Worker& worker);
  void await_snapshots(double deadline);
  void when_inspected(std::function<void()> step);
  std::vector<pid_t> strays() const;
  void sweep_in(double seconds);
  void sweep();
  void finish();

  const Context& context_;
  const plan::JobSpec& job_;
  Logs& logs_;
  std::string error_folder_;
  std::unique_ptr<rendezvous::Session> session_;
  plan::Membership membership_;
  std::unique_ptr<Attempt> attempt_;
  Timer sweep_timer_;
  Timer inspection_;
};

}  // namespace accel::supervise
