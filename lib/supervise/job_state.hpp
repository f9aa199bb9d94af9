// Every decision of the supervisor. It is told events and the time, and touches no process.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include <accel/board.hpp>

#include "analysis/status.hpp"
#include "base/log.hpp"
#include "base/os/error.hpp"
#include "config/options.hpp"
#include "rendezvous/notice.hpp"

namespace accel::supervise {

using contract::StopReason;
using rendezvous::Idleness;
using rendezvous::Notice;

/// How long a process gets between the signal that ends its shutdown timeout and SIGKILL.
inline constexpr double kTimeBeforeKill = 1;

/// How an attempt ended, or the job; or else why it seems to hang.
struct Result {
  int exit_code = 0;
  std::string text;     ///< Empty if there is nothing to say.
  std::string note;     ///< Follows the text.
  bool judged = false;  ///< Whether it is the report that all machines share, and not an error.
  bool restartable = false;  ///< Whether the job goes on.
  double seconds = 0;
  log::Level level = log::Level::error;  ///< Of the text.
  std::optional<int> restart;            ///< The number of the one that it costs, if it does.
  bool knows_of_stop = false;  ///< Whether the verdict has taken a stop signal into account.

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Result, exit_code, text, note, judged, restartable, level)
};

Result stopped_by(int signal);
/// Writes it to the log.
void show(const Result& result);

/// What is supervised: this machine's ranks, a launcher on each host, or mpirun. It does as it is
/// told, and tells the JobState what happens.
class Workload {
 public:
  virtual ~Workload() = default;

  /// Gets ready for an attempt. Answered by `met` or `broke`, or by `concluded` if an attempt
  /// has run without this machine.
  virtual void meet() = 0;
  /// Answered by `ended`, once the last process is gone.
  virtual void start() = 0;
  /// Asks the processes to end, each once it has finished a save. With signal 0 only the reason
  /// changes.
  virtual void stop(int signal, StopReason reason) = 0;
  /// Signals the processes that `stop` has spared so far. False if there is none.
  virtual bool stop_waiting() { return false; }
  virtual void kill() = 0;
  /// Stops waiting for what `kill` did not end.
  virtual void abandon() = 0;
  virtual void pass_on(int /*signal*/) {}
  /// "2 ranks"; empty if nothing runs that the user knows of.
  virtual std::string still_running() const = 0;
  /// Answered by `concluded`. It is called again if a stop signal comes before that.
  virtual void conclude(int stop_signal) = 0;
  /// Calls `done` within a bounded time.
  virtual void leave(const Result& /*why*/, const std::function<void()>& done) { done(); }

  using OnStatus = std::function<void(std::vector<analysis::MachineStatus>)>;
  /// Completes `own`, which has what the JobState knows, and adds the other machines if that is
  /// wanted. It calls `then` within a bounded time.
  virtual void describe(const analysis::Question& /*question*/, bool /*whole_job*/,
                        const analysis::MachineStatus& own, const OnStatus& then) {
    then({own});
  }

  // Only ranks are watched for hangs, and have other launchers to tell.
  virtual void announce(const Notice& /*notice*/) {}
  /// The seconds without progress that count towards a hang.
  virtual double idle_for() { return 0; }
  /// Records where the ranks stand, for the report. A requested stop waits for that.
  virtual void inspect() {}
  /// Does so on every machine. Answered by `surveyed`.
  virtual void survey() {}
  virtual void stop_hung() {}
  virtual void request_stacks() {}
};

/// What a JobState needs of the event loop.
class Loop {
 public:
  virtual double now() const = 0;
  /// Asks for a call of `JobState::wake`, in place of any that was asked for before.
  virtual void wake_at(double time) = 0;
  /// Gives up on a reader that has taken nothing since the last call, although output waits for it:
  /// enough to block its writers or, `at_exit`, any.
  virtual void drop_stuck_output(bool at_exit) = 0;
  virtual void report(const Result& result) = 0;
  virtual void exit(int code, bool after_output) = 0;

 protected:
  ~Loop() = default;
};

struct Policy : config::SupervisionOptions {
  bool alone = true;         ///< Whether the job has no other launcher.
  double kill_timeout = 30;  ///< How long what was killed may take to end.
  bool interactive = false;  ///< Whether somebody may be there to press Ctrl-C.
};

class JobState {
 public:
  enum class Phase { meeting, running, concluding, leaving };

  JobState(Policy policy, Loop& loop) : policy_(std::move(policy)), loop_(loop) {}

  void start(Workload& workload);
  void wake();
  /// SIGPIPE stands for a closed output, and SIGKILL for the loss of whoever waits for the job.
  void signalled(int signal);

  // From the workload.
  void met();
  /// A process ended badly by itself. It `may_be_victim` of one that has yet to exit.
  void failed(bool may_be_victim);
  void noticed(const Notice& notice);
  /// A rank has an observer, which is worth asking often.
  void observed();
  /// Why the job makes no progress. Explanations with the same `summary_key` are shown once.
  void surveyed(const std::string& explanation, const std::string& summary_key);
  /// All that was started has exited, though not all that it left behind.
  void exited();
  void ended();
  void concluded(Result result);
  /// The job cannot go on, because of other machines.
  void broke(const Error& error);

  Phase phase() const { return phase_; }
  analysis::MachineStatus status() const;

 private:
  /// Names a deadline by what is done at it.
  using Step = void (JobState::*)();

  /// What is known of the current attempt.
  struct Attempt {
    bool announced_failure = false;
    bool failing = false;  ///< Whether a rank on any machine has failed, even as a consequence.
    double check_due = 0;  ///< When progress is next looked for.
    bool observed = false;
    double resumed_at = 0;  ///< When this process last went on after being suspended.
    double idle = 0;        ///< The seconds without progress that were then found.
    Idleness own_idleness = Idleness::moving;
    Idleness idleness = Idleness::moving;  ///< The least of all machines.
    std::set<std::string> explained;
    bool warning_stands = false;
    bool stopping = false;
    bool hung = false;
    bool killed = false;
    std::set<int> signals_sent;
  };

  void schedule(Step step, double seconds);
  bool is_scheduled(Step step) const;
  bool stops_job(int signal) const;

  void meet();
  void await_cause();
  void check_progress();
  void take_idleness(Idleness idleness);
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
  void leave(Result result);
  void exit_now();

  Policy policy_;
  Loop& loop_;
  Workload* workload_ = nullptr;
  std::multimap<double, Step> deadlines_;

  Phase phase_ = Phase::meeting;
  Attempt attempt_;
  int young_deaths_ = 0;  ///< Of the latest attempts in a row.
  int stop_signal_ = 0;
  int interrupts_ = 0;
  bool suspended_ = false;  ///< By Ctrl-Z.
  std::optional<Result> breakage_;
  int exit_code_ = 0;
};

}  // namespace accel::supervise
