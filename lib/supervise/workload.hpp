// The interfaces through which JobState acts. They do as they are told, and tell it what happens.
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
  /// Sends `signal` to each process, once the process has finished any save. With signal 0, only
  /// the reason that the ranks can read changes.
  virtual void stop(int signal, StopReason reason) = 0;
  /// Signals the processes whose saves `stop` is still waiting for. Returns false if there is none.
  virtual bool stop_waiting() { return false; }
  virtual void kill() = 0;
  /// Stops waiting for the processes that `kill` did not end.
  virtual void abandon() = 0;
  /// Forwards a signal that does not stop the job.
  virtual void pass_on(int signal) = 0;
  /// Returns what still runs, such as "2 ranks"; empty if it is nothing that the user knows of.
  virtual std::string still_running() const = 0;

  // Only ranks are watched for hangs.

  /// Returns the seconds without progress that count towards a hang.
  virtual double idle_for() { return 0; }
  /// Records where each rank stands, for the report. A requested stop waits until that is done.
  virtual void take_snapshots() {}
  /// Takes snapshots, and then stops the ranks.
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

  /// Gets ready for an attempt, and then calls `JobState::ready` or `JobState::aborted`. On a spare
  /// machine it calls `JobState::concluded` when an attempt has run without that machine.
  virtual void prepare() = 0;
  /// Starts an attempt, and calls `JobState::ended` once its last process is gone. The result stays
  /// valid until then.
  virtual Processes& start() = 0;
  /// Gets the verdict on the attempt, and gives it to `JobState::concluded`. It is called a second
  /// time if a stop signal comes before the verdict.
  virtual void conclude(int stop_signal) = 0;
  /// Cleans up at the end of the job, and calls `done` within a bounded time.
  virtual void leave(const protocol::Report& /*why*/, const std::function<void()>& done) { done(); }

  /// Tells the job's other launchers.
  virtual void announce(const protocol::Notice& /*notice*/) {}
  /// Compares the snapshots of the ranks of all machines, and calls `JobState::hang_explained`.
  virtual void check_hang() {}

  /// Answers one of the requests of protocol/control.hpp for this launcher alone.
  virtual void answer(const protocol::Envelope& request, const protocol::OnReply& reply) = 0;
  /// Gives such a request to the job's other machines, through the store or ssh.
  virtual void ask_others(const protocol::Envelope& /*request*/, double /*timeout*/,
                          const protocol::OnMachineReplies& then) {
    then({});
  }
  /// False for an accel that only starts launchers on other hosts.
  virtual bool runs_ranks() const { return false; }
};

}  // namespace accel::supervise
