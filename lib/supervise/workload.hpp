// The interfaces through which JobState starts, signals and kills processes. Their implementations
// report what happens by calling JobState's methods, and leave the decisions to it.
#pragma once

#include <functional>
#include <string>

#include <accel/board.hpp>

#include "protocol/channel.hpp"
#include "protocol/control.hpp"
#include "protocol/notice.hpp"
#include "protocol/report.hpp"

namespace accel::supervise {

using contract::StopReason;

/// The processes of one attempt: this machine's ranks, or else ssh's or mpirun's processes.
class Processes {
 public:
  /// Sends `signal` to each process, but first lets it finish saving a checkpoint or uploading.
  /// With signal 0, nothing is sent, and only `reason` is stored in the memory shared with the
  /// ranks.
  virtual void stop(int signal, StopReason reason) = 0;
  /// Called when the shutdown timeout runs out. Returns true if the timeout is to start again,
  /// because a checkpoint is still being written.
  virtual bool needs_time_to_save() { return false; }
  /// True if the processes are training, and `pass_on(signal)` would end them.
  virtual bool would_lose_work_to(int /*signal*/) const { return false; }
  /// True if a person is at the prompt of a debugger in one of the processes.
  virtual bool is_being_debugged() const { return false; }
  /// Sends the signals that `stop` has been holding back from processes that are still saving.
  /// Returns false if there are none.
  virtual bool stop_waiting() { return false; }
  virtual void kill() = 0;
  /// Stops waiting for the processes that `kill` did not end.
  virtual void abandon() = 0;
  /// Forwards a signal that does not stop the job.
  virtual void pass_on(int signal) = 0;
  /// Names the running processes for a message, as in "2 ranks"; empty if only leftover
  /// subprocesses run.
  virtual std::string still_running() const = 0;

  // Only ranks are watched for hangs.

  /// Returns the seconds without progress that count towards a hang.
  virtual double idle_for() { return 0; }
  /// Collects each rank's stacks and pending collectives, for the report. A `stop` with
  /// StopReason::requested sends its signal only after that is done.
  virtual void take_snapshots() {}
  /// Ends a hung job: collects the ranks' stacks as `take_snapshots` does, then stops the ranks.
  virtual void stop_hung() {}
  /// Aborts the ranks whose stacks are still unknown, which makes them print those stacks.
  virtual void request_stacks() {}

 protected:
  ~Processes() = default;
};

/// What a supervisor runs: this machine's part of a job, or launchers on other hosts.
class Workload {
 public:
  virtual ~Workload() = default;

  /// Gets ready to start or restart the processes, and then calls `JobState::ready` or
  /// `JobState::aborted`. A machine that the job holds in reserve instead calls
  /// `JobState::concluded` when the other machines have run an attempt without it.
  virtual void prepare() = 0;
  /// Starts an attempt, and calls `JobState::ended` once its last process is gone. The result stays
  /// valid until then.
  virtual Processes& start() = 0;
  /// Obtains the Report on how the attempt ended on all machines, and gives it to
  /// `JobState::concluded`. It is called a second time if a stop signal comes before the Report.
  virtual void conclude(int stop_signal) = 0;
  /// Cleans up at the end of the job, and calls `done` within a bounded time.
  virtual void leave(const protocol::Report& /*why*/, const std::function<void()>& done) { done(); }

  /// Sends a notice, such as that a rank has failed, to the accel on each of the other machines.
  virtual void announce(const protocol::Notice& /*notice*/) {}
  /// Compares the stacks and pending collectives of the ranks on all machines to find out why the
  /// job makes no progress, and gives the result to `JobState::hang_explained`.
  virtual void check_hang() {}

  /// Answers one of the requests of protocol/control.hpp for this launcher alone.
  virtual void answer(const protocol::Envelope& request, const protocol::OnReply& reply) = 0;
  /// Sends a request of protocol/control.hpp to the job's other machines, through the rendezvous
  /// store or ssh, and calls `then` with their replies.
  virtual void ask_others(const protocol::Envelope& /*request*/, double /*timeout*/,
                          const protocol::OnMachineReplies& then) {
    then({});
  }
  /// False for an accel that only starts launchers on other hosts.
  virtual bool runs_ranks() const { return false; }
};

}  // namespace accel::supervise
