#pragma once

#include <functional>
#include <string>

#include "diagnose/outcome.hpp"
#include "plan/job.hpp"
#include "supervise/child.hpp"
#include "supervise/logs.hpp"

namespace accel::supervise {

/// One rank's process, and the facts about it.
class Worker : public Child {
 public:
  Worker(const Context& context, Logs& logs, int attempt, const plan::RankPlan& plan);

  void run(Command command, int input, std::function<void()> on_exit);
  /// Signals it to end, so that its exit is not taken for a failure.
  void stop(int signal, bool group = false);
  /// Python's faulthandler and accel's runtime both print a stack on SIGABRT.
  void abort_with_stack();
  /// Takes the rank's last words from what it has written so far.
  void read_last_words();

  diagnose::RankOutcome outcome;
  double last_output = now();

 private:
  static Relay::Options stream(Worker* self, Console& console, const plan::RankPlan& plan,
                               Logs::Sink log, bool is_stderr);

  std::string error_file_;
  std::string stderr_tail_;
};

}  // namespace accel::supervise
