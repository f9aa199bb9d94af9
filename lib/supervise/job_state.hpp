// The state machine that decides when a job's processes are started, stopped, killed and restarted.
// It is told of events and the time, and acts only through the interfaces in workload.hpp and Loop.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/log.hpp"
#include "config/options.hpp"
#include "supervise/workload.hpp"

namespace accel::supervise {

/// When --shutdown_timeout runs out, a process that accel was waiting for gets one last signal, and
/// SIGKILL follows this many seconds later.
inline constexpr double kTimeBeforeKill = 1;

/// Returns the report of a job that `signal` stopped while no attempt was running.
protocol::Report stopped_by(int signal);

/// What a JobState needs of the event loop.
class Loop {
 public:
  virtual double now() const = 0;
  /// Asks for a call of `JobState::wake` at that time, in place of any call asked for earlier.
  virtual void wake_at(double time) = 0;
  /// Discards accel's stdout or stderr from now on, if whatever reads it, such as a pager, has read
  /// nothing since the last call although so much is queued that the ranks block. With `at_exit`,
  /// any queued output is enough.
  virtual void drop_stuck_output(bool at_exit) = 0;
  /// Logs a message that the accel on every machine logs at the same moment, such as a hang
  /// warning. With ssh, the user sees only one copy.
  virtual void say(log::Level level, const std::string& text) = 0;
  /// Tells whoever started accel that the shutdown takes longer because of a save.
  virtual void waits_for_save() {}
  /// Shows how an attempt ended. If no attempt follows it, `report` is the job's result.
  virtual void report(const protocol::Report& report) = 0;
  /// Ends the event loop, at once or after the queued output has been written.
  virtual void exit(int code, bool after_output) = 0;

 protected:
  ~Loop() = default;
};

struct Policy : config::SupervisionOptions {
  bool alone = true;         ///< True if the job has no other launcher.
  double kill_timeout = 30;  ///< How many seconds a process may take to end after SIGKILL.
  bool interactive = false;  ///< True if a person may be at the terminal to press Ctrl-C.
};

class JobState {
 public:
  /// The first three phases repeat for each attempt, that is, each start or restart of the ranks.
  enum class Phase { preparing, running, concluding, leaving };

  JobState(Policy policy, Loop& loop) : policy_(std::move(policy)), loop_(loop) {}

  void start(Workload& workload);
  /// Runs the scheduled steps whose deadlines have passed. The Loop calls it, as `wake_at` asked.
  void wake();
  /// Handles a signal to accel. SIGPIPE means that the pipe to which accel prints was closed, and
  /// SIGKILL that the supervisor's parent process has died.
  void signalled(int signal);
  /// Stops the job on all machines, and logs `why`. SIGTERM would take only this machine out of an
  /// elastic job.
  void stop_whole_job(const std::string& why = "as 'accel stop' asked");

  // The workload calls these.

  /// This machine is prepared, so JobState may start its processes for the next attempt.
  void ready();
  /// A process has failed without accel having stopped it. `may_be_victim` is true if its error,
  /// such as a lost connection, suggests that another rank failed first.
  void failed(bool may_be_victim);
  /// News has come from the job's other machines, for example that a rank there has failed.
  void noticed(const protocol::Notice& notice);
  /// An observer, accel's reporting code inside a rank, has connected. From now on JobState checks
  /// for progress every second instead of every ten.
  void observed();
  /// Prints a warning that says where the ranks are stuck, unless it is out of date, or one with
  /// the same `summary_key` has already been printed in this attempt.
  void hang_explained(const protocol::HangWarning& warning);
  /// Prints what the checks have found wrong with the training. With `stops`, the ranks are stopped
  /// as after a failure.
  void found(const std::string& text, bool stops);
  /// All processes that accel started have exited. Their orphans may still run.
  void exited();
  /// The attempt's last process on this machine is gone.
  void ended();
  /// The attempt has been judged: `report` says how it ended, and whether the job restarts.
  void concluded(protocol::Report report);
  /// The job cannot go on, because of other machines.
  void aborted(const Error& error);

  Phase phase() const { return phase_; }
  bool stops_whole_job() const { return stops_whole_job_; }
  /// True if a save has kept the processes running past the shutdown timeout.
  bool waits_for_save() const { return phase_ == Phase::running && shutdown_.waits_for_save; }
  /// Returns the fields of the machine's status that the state machine knows.
  analysis::MachineStatus status() const;

 private:
  /// A method that is to be called at a deadline.
  using Step = void (JobState::*)();

  /// The state of hang detection in the current attempt.
  struct HangWatch {
    double check_due = 0;   ///< When progress is next checked.
    double resumed_at = 0;  ///< When this process last went on after being suspended.
    double idle = 0;        ///< The seconds without progress that the last check found.
    bool observed = false;  ///< True once accel's code inside any rank has connected.
    protocol::Idleness own_idleness = protocol::Idleness::moving;
    protocol::Idleness idleness = protocol::Idleness::moving;  ///< Of the least idle machine.
    std::set<std::string> explained;  ///< The summary keys of the warnings that have been shown.
    bool warning_stands = false;      ///< True from a warning until the next progress.
  };

  /// What has been done so far to stop the processes of the current attempt.
  struct Shutdown {
    bool failing = false;  ///< True once a rank on any machine has failed, even as a victim.
    bool announced_failure = false;
    bool stopping = false;
    bool hung = false;
    bool killed = false;
    bool waits_for_save = false;
    bool waits_for_debugger = false;
    std::set<int> signals_sent;

    bool has_begun() const { return stopping || failing; }
  };

  void schedule(Step step, double seconds);
  bool is_scheduled(Step step) const;
  bool stops_job(int signal) const;

  void prepare();
  void await_cause();
  void check_progress();
  void take_idleness(protocol::Idleness idleness);
  void stop_on(int signal);
  void stop_without_cause();
  void begin_grace();
  void stop_after_failure();
  void stop(int signal, StopReason reason);
  void begin_stopping();
  void end_shutdown();
  void kill();
  void abandon();
  void check_reader();
  void leave_stopped();
  void leave(protocol::Report report);
  void exit_now();

  Policy policy_;
  Loop& loop_;
  Workload* workload_ = nullptr;
  Processes* processes_ = nullptr;  ///< Valid in the running phase.
  std::multimap<double, Step> deadlines_;

  Phase phase_ = Phase::preparing;
  HangWatch hang_;
  Shutdown shutdown_;
  analysis::RestartBackoff backoff_;
  int stop_signal_ = 0;
  bool stops_whole_job_ = false;
  int interrupts_ = 0;      ///< How often the user has pressed Ctrl-C.
  bool suspended_ = false;  ///< True between Ctrl-Z and `fg`.
  std::optional<protocol::Report> abort_reason_;
  int exit_code_ = 0;
};

}  // namespace accel::supervise
