#pragma once

#include <functional>
#include <optional>
#include <string>

#include "analysis/outcome.hpp"
#include "plan/job.hpp"
#include "supervise/child.hpp"
#include "supervise/observers/observation.hpp"
#include "supervise/output/logs.hpp"
#include "supervise/output/tail.hpp"
#include "supervise/saves/activity.hpp"

namespace accel::supervise {

/// One rank's process, and the facts about it.
class Worker : public Child {
 public:
  /// A rank whose program has failed gets `grace` seconds more than usual to exit.
  Worker(const Context& context, Logs& logs, const plan::Membership& membership,
         const plan::RankPlan& plan, double grace);

  /// `on_failure` comes when the rank fails by itself, which may be before `on_exit`.
  void run(Command command, int input, const Spawner& spawner, std::function<void()> on_failure,
           std::function<void()> on_exit);
  /// Whether it has yet to be run.
  bool is_due() const { return pid() == 0 && !outcome.signalled; }
  /// It is not to be run after all, and counts as stopped.
  void call_off();
  /// Signals it to end, so that its exit is not taken for a failure.
  void stop(int signal, bool group = false);
  /// Whether only `abort_with_stack` can show where it is.
  bool owes_stack() const;
  /// Python's faulthandler and accel's runtime both print a stack on SIGABRT.
  void abort_with_stack();
  /// Whether its program has failed, and it is being given time to exit.
  bool is_failing() const { return failed_at.has_value() && running(); }

  /// Whether its program has ended, well or badly, and only threads or exit hooks still run.
  bool is_finishing() const;
  /// Whether the rank's process, or the program behind its wrapper, has a handler for the signal.
  bool handles(int signal) const;
  /// Whether accel or another signal has ended the rank, or is about to.
  bool is_interrupted() const {
    return outcome.signalled || outcome.lingered || outcome.status.signal != 0;
  }

  Connections connections() const { return Connections(store_port_); }
  /// Keeps the history that `look_for_save` needs.
  void sample_writes();
  /// What the rank or its children are saving, as in "writing /run/last.pt"; empty if nothing.
  std::string look_for_save(Connections& connections);
  /// Tells the user, once, of the save that accel is waiting for.
  void announce_wait();
  /// Records and reports the save, if the last look found one, that accel is about to cut short.
  void note_cut_save();

  /// When it last finished a collective, or wrote while its main thread moved; 0 if never.
  double progress_at();
  double last_output() const { return last_output_; }
  std::string recent_output(std::size_t lines) const { return tail_.last_lines(lines); }
  /// Records where it stands, from the snapshots that have come.
  void take_position(contract::Progress posted);
  /// For a rank that was asked to stop. A wrapper that the signal ends cannot pass on that its
  /// program then failed, so this makes the program's exit code the rank's.
  void take_exit_of_program();
  /// Takes the rank's last words, and its position if it has none, from what is known so far.
  void read_error();

  analysis::RankOutcome outcome;
  Observation observation;
  Activity activity;
  std::optional<double> failed_at;  ///< When its program failed, if that was before its exit.

 private:
  static Relay::Options stream(Worker* self, Console& console, const plan::RankPlan& plan,
                               Logs& logs, int attempt, bool is_stderr);
  void program_ended();
  void await_exit(double deadline);
  void exited(ExitStatus status);
  const protocol::Ending* own_ending() const;
  bool is_told_by(const protocol::Ending& ending) const;
  void read_dumped_position();

  std::string error_file_;
  double grace_;
  double shutdown_timeout_;
  int store_port_;
  std::function<void()> on_failure_;
  Timer timer_;
  Tail tail_;
  std::optional<Tail> tail_at_end_;  ///< Without what exit hooks and trackers then wrote.
  double last_output_ = 0;
  double position_at_ = 0;
  bool aborted_ = false;
  bool ended_late_ = false;  ///< Whether the program ended after the rank was signalled or gone.
  bool failure_declared_ = false;
  bool wait_announced_ = false;
};

}  // namespace accel::supervise
