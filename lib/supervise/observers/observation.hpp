// Sends requests to the observers (accel's reporting code) in one rank's processes, and keeps the
// heartbeats, stacks and errors that they send.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>

#include "analysis/progress.hpp"
#include "analysis/timing/time_meter.hpp"
#include "supervise/observers/connection.hpp"

namespace accel::supervise {

/// A rank may have many observed processes. One of them is the rank's program: the process that
/// called init_process_group, or else the outermost Python.
class Observation {
 public:
  struct End {
    protocol::Ending ending;
    std::shared_ptr<const ObserverConnection> process;
  };

  /// `on_end` is called when the rank's program reports that it has ended; `end()` then says how.
  /// The process waits for accel's reply, so it prints nothing more until `on_end` returns.
  explicit Observation(std::function<void()> on_end) : on_end_(std::move(on_end)) {}

  /// Adds a newly connected process of this rank. `root` is the process that accel started for it.
  void add(const std::shared_ptr<ObserverConnection>& connection, pid_t root);
  /// True if the rank's program has, or had, an observer.
  bool exists() const { return program_ != nullptr; }
  /// Returns the pid of the rank's program, as long as its observer is connected.
  std::optional<pid_t> pid() const;
  std::optional<protocol::Joining> joining() const {
    return program_ ? program_->joining : std::nullopt;
  }
  /// Returns how the program ended, if it has.
  const std::optional<End>& end() const { return end_; }
  bool is_importing() const;
  /// Returns the steps that the rank's program last reported.
  const protocol::Steps& steps() const { return steps_; }

  /// Sends any request to the program's observer. Without an observer, `then` gets null at once.
  void ask(const protocol::Envelope& request, double timeout, protocol::OnReply then);

  /// Returns the connections to the processes that the rank has started through multiprocessing,
  /// such as a DataLoader's workers.
  std::vector<std::shared_ptr<ObserverConnection>> helpers() const;

  /// Returns the bytes that those processes add to the resident memory of the rank's program.
  std::int64_t helper_memory() const;

  void request_heartbeats();
  /// Returns what the rank's processes have reported for hang detection, including the heartbeats
  /// that have come since the last call.
  analysis::RankActivity take_activity();

  void request_sample();
  /// Returns the latest reply to `request_sample`, which says what the main thread was doing.
  const std::optional<protocol::Sample>& sample() const { return sample_; }

  void request_snapshots(const protocol::GetSnapshot& request);
  /// True once every process has sent its snapshot, or cannot be expected to.
  bool has_snapshots() const;
  /// Returns the stacks that have come since `request_snapshots`, with each process's present
  /// state.
  analysis::Capture capture() const;
  /// Returns the program's snapshot from when NCCL's watchdog gave up, if it has.
  std::optional<protocol::Snapshot> at_timeout() const {
    return program_ ? program_->at_timeout : std::nullopt;
  }

  /// Gets the messages of autosave.hpp and checks.hpp in protocol/shared.
  protocol::Handler on_other_message;
  analysis::TimeMeter time_meter;

 private:
  struct Process {
    std::shared_ptr<ObserverConnection> link;
    std::optional<protocol::Joining> joining;
    protocol::Heartbeat heartbeat;
    bool importing = false;
    std::optional<double> asked_at;  ///< When the heartbeat that it still owes was requested.
    std::optional<protocol::Snapshot> snapshot;
    std::optional<protocol::Snapshot> at_timeout;
    bool sample_pending = false;
    bool memory_pending = false;
    std::int64_t own_memory = 0;

    bool is_helper() const { return link->hello.role == "helper" && !joining; }
    double silence() const { return asked_at ? now() - *asked_at : 0; }
  };

  void handle(Process& process, const protocol::Joining& joining);
  static void handle(Process& process, const protocol::Importing& importing);
  void handle(Process& process, const protocol::Ending& ending);
  void take_steps(const Process& process, const protocol::Steps& steps);
  void request_heartbeat(Process& process);
  void take_heartbeat(Process& process, const protocol::Heartbeat& heartbeat);
  void take_sample(const protocol::Sample& sample);
  void request_own_memory(Process& process);
  void request_snapshot(Process& process, const protocol::GetSnapshot& request);

  std::function<void()> on_end_;
  pid_t root_ = 0;
  std::list<Process> processes_;
  Process* program_ = nullptr;
  std::optional<End> end_;
  double ended_at_ = 0;
  protocol::Steps steps_;
  std::vector<analysis::ReceivedHeartbeat> new_heartbeats_;
  std::optional<protocol::Sample> sample_;
  double sampled_at_ = 0;
  std::size_t worker_samples_ = 0;
  bool only_threads_wanted_ = false;
};

}  // namespace accel::supervise
