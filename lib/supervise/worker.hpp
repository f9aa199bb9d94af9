#pragma once

#include <functional>
#include <string>

#include "diagnose/outcome.hpp"
#include "plan/job.hpp"
#include "supervise/logs.hpp"
#include "supervise/relay.hpp"

namespace accel {
class Children;
}

namespace accel::supervise {

/// What all attempts of a job run with.
struct Stage {
  asio::io_context& io;
  Children& children;
  Consoles& consoles;
  Logs& logs;
  const plan::JobSpec& job;
  const Environment& inherited;
};

/// One rank's process and its two output streams.
class Worker {
 public:
  Worker(const Stage& stage, int attempt, int slot, const plan::RankPlan& plan);

  /// Throws an Error if the program cannot be executed.
  void start(const plan::RankPlan& plan, Environment environment, std::function<void()> on_exit);

  bool running() const { return running_; }
  pid_t pid() const { return outcome_.pid; }
  double last_output() const { return last_output_; }
  diagnose::RankOutcome& outcome() { return outcome_; }

  /// Signals the process, or its whole process group.
  void signal(int signal, bool group = false);
  /// Signals it to end, so that its exit is not taken for a failure.
  void stop(int signal, bool group = false);
  void window_resized();

  /// Takes the rank's last words from what it has written so far.
  void hear_last_words();
  Relay& out() { return out_; }
  Relay& err() { return err_; }

 private:
  Relay::Options relay_options(int attempt, int slot, const plan::RankPlan& plan, bool is_stderr);

  const Stage& stage_;
  diagnose::RankOutcome outcome_;
  std::string error_file_;
  std::string stderr_tail_;
  double last_output_ = now();
  bool running_ = false;
  Relay out_;
  Relay err_;
};

}  // namespace accel::supervise
