// Runs one rank's process, keeps its output, stacks and exit status for the failure report, and
// ends the process if its program fails but it does not exit.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "analysis/rank_evidence.hpp"
#include "plan/job.hpp"
#include "supervise/child.hpp"
#include "supervise/observers/observation.hpp"
#include "supervise/output/logs.hpp"
#include "supervise/output/tail.hpp"
#include "supervise/saves/activity.hpp"

namespace accel::supervise {

class Worker : public Child {
 public:
  /// A rank whose program has failed gets `grace` seconds more than usual to exit.
  Worker(const Context& context, Logs& logs, const plan::Membership& membership,
         const plan::RankPlan& plan, double grace);

  /// Starts the rank. `on_failure` is called if the rank fails by itself, which may be well before
  /// it exits and `on_exit` is called.
  void run(Command command, int input, const Spawner& spawner, std::function<void()> on_failure,
           std::function<void()> on_exit);
  /// True if the rank has yet to be started.
  bool is_due() const { return pid() == 0 && !process.signalled; }
  /// Marks a rank that will not be started after all as stopped.
  void call_off();
  /// Signals the rank to end, and notes that its exit will be no failure.
  void stop(int signal, bool group = false);
  /// True if the rank's stack is not known, and `abort_with_stack` would show it.
  bool owes_stack() const;
  /// Sends SIGABRT, on which Python's faulthandler and accel's runtime both print a stack.
  void abort_with_stack();

  /// True if the rank's program has failed, and the process is being given time to exit.
  bool is_failing() const { return failed_at_.has_value() && running(); }
  /// True if the program has ended, well or badly, and only threads or exit hooks still run.
  bool is_finishing() const;
  /// True if the rank's process, or the program behind its wrapper, has a handler for the signal.
  bool handles(int signal) const;
  protocol::TrainingPhase::Phase phase() const;
  /// True if the rank catches the signal only because accel wants to save its training first.
  bool holds_back(int signal) const;
  /// True if accel or a signal from elsewhere has ended the rank, or is about to.
  bool is_interrupted() const {
    return process.signalled || process.lingered || process.status.signal != 0;
  }
  /// Returns when the rank's program failed, or else when the rank exited.
  double ended_at() const { return failed_at_.value_or(exited_at_); }

  Connections connections() const { return Connections(store_port_); }
  /// Reads the rank's write counters, which `look_for_save` later compares with.
  void sample_writes();
  /// Forgets the writes so far, because they belong to a save that is known to be complete.
  void forget_writes();
  /// Returns what the rank or its children are saving, such as "writing /run/last.pt"; or "".
  std::string look_for_save(Connections& connections);
  /// True if the rank writes a checkpoint so often that `look_for_save` never finds it idle, but
  /// has now closed its files and taken another step. Call this after each `look_for_save`.
  /// `waited` is for how many seconds a stop has been waiting for the rank.
  bool is_between_saves(double waited);
  /// Tells the user, once, that accel is waiting for this rank to finish writing a file or
  /// uploading.
  void announce_wait();
  /// If `look_for_save` found the rank writing a file or uploading, warns that accel is about to
  /// interrupt that, and notes it for the report.
  void note_cut_save();

  /// Notes the rank's step and memory, which a rank that is killed can no longer tell. `time` is in
  /// seconds from the attempt's start.
  void take_reading(double time, const contract::Progress& posted);

  /// Returns when the rank last printed, not counting NCCL's watchdog; 0 if it never has.
  double output_at() const { return output_at_; }
  std::string recent_output(std::size_t lines) const { return tail_.last_lines(lines); }
  /// Stores the stacks that the rank has just sent, so that `evidence` includes them. `posted` is
  /// the progress that the rank has written to shared memory.
  void keep_capture(const contract::Progress& posted);
  /// Returns where the rank stood at the last `keep_capture`.
  analysis::RankSnapshot kept_snapshot() const;
  void drop_capture() { capture_.reset(); }
  /// Makes the exit code of the rank's program the rank's own. A stop signal may end a wrapper
  /// before its program fails, and the wrapper then cannot pass that failure on.
  void take_exit_of_program();
  analysis::RankEvidence evidence() const;
  /// Returns the analysis of `evidence`, for a rank that has failed.
  analysis::RankOutcome failure() const { return analyze_rank(evidence(), /*job_stalled=*/false); }

  analysis::RankProcess process;
  Observation observation;
  Activity activity;
  protocol::TrainingPhase training;  ///< What the rank last reported.
  /// Where the rank's processes wait at a debugger's prompt, by the prompt's id.
  std::map<std::string, analysis::Site> breakpoints;

 private:
  static Relay::Options stream(Worker* self, Console& console, const plan::RankPlan& plan,
                               Logs& logs, int attempt, bool is_stderr);
  void program_ended();
  void await_exit(double deadline);
  void exited(ExitStatus status);
  bool has_raised() const;

  std::string error_file_;
  double grace_;
  double shutdown_timeout_;
  int store_port_;
  std::function<void()> on_failure_;
  Timer timer_;
  Tail tail_;
  analysis::Output output_at_end_;  ///< The output when the program ended.
  std::optional<analysis::Capture> capture_;
  double output_at_ = 0;
  std::optional<double> failed_at_;  ///< When the program failed, if that was before the exit.
  double exited_at_ = 0;
  std::int64_t steps_at_save_ = 0;
  bool had_checkpoint_open_ = false;
  bool aborted_ = false;
  bool ended_late_ = false;  ///< True if the program ended after the rank was signalled or exited.
  bool exit_overdue_ = false;
  bool wait_announced_ = false;
};

}  // namespace accel::supervise
