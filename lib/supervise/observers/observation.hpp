#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>

#include "analysis/rank_snapshot.hpp"
#include "supervise/observers/observers.hpp"

namespace accel::supervise {

/// What the observers in one rank's processes have said. Of those processes one is the rank's
/// program: the one that joined the other ranks, or else the outermost Python.
class Observation {
 public:
  struct End {
    protocol::Ending facts;
    std::shared_ptr<const Observed> process;
  };

  /// `on_end` is called when `end` is set. The process prints nothing more until that returns.
  explicit Observation(std::function<void()> on_end) : on_end_(std::move(on_end)) {}

  /// `root` is the process that accel started for the rank.
  void add(const std::shared_ptr<Observed>& process, pid_t root);
  bool exists() const { return program_ != nullptr; }
  std::optional<protocol::Joining> joining() const {
    return program_ ? program_->joining : std::nullopt;
  }
  const std::optional<End>& end() const { return end_; }

  /// Asks for pulses, on whose answers the next five depend.
  void poll();
  /// When a collective last finished, or else the program; 0 if neither has.
  double progress_at() const { return progress_at_; }
  /// Until when output from the rank shows that it works, and does not come from a logging thread.
  double moved_at();
  bool is_importing() const;
  bool is_prompting() const;
  /// Whether the interpreter is being torn down, which can take seconds with torch loaded.
  bool is_exiting() const;

  /// The program's, while it is observed.
  std::optional<pid_t> pid() const;
  /// Gives any request to the program's observer. Without one, `then` gets null at once.
  void ask(const protocol::Envelope& request, double timeout, protocol::OnReply then);
  void request_sample();
  /// The last that has come.
  const std::optional<protocol::Sample>& sample() const { return sample_; }

  void request_snapshots(const protocol::GetSnapshot& request);
  /// Whether all have come that will.
  bool has_snapshots() const;
  analysis::RankSnapshot position() const;
  /// Where the program stood when NCCL's watchdog gave up, if it has. torch aborts the process soon
  /// afterwards, and that is too late to ask.
  std::optional<analysis::RankSnapshot> position_at_timeout() const;

 private:
  struct Process {
    std::shared_ptr<Observed> link;
    std::optional<protocol::Joining> joining;
    protocol::Heartbeat heartbeat;
    bool importing = false;
    std::optional<double> asked_at;  ///< For a pulse that has not come.
    std::optional<protocol::Snapshot> snapshot;
    std::optional<protocol::Snapshot> at_timeout;
    bool sample_pending = false;

    double silence() const { return asked_at ? now() - *asked_at : 0; }
  };

  void handle(Process& process, const protocol::Joining& joining);
  static void handle(Process& process, const protocol::Importing& importing);
  void handle(Process& process, const protocol::Ending& ending);
  void request_heartbeat(Process& process);
  void take_heartbeat(Process& process, const protocol::Heartbeat& heartbeat);
  void request_snapshot(Process& process, const protocol::GetSnapshot& request);

  std::function<void()> on_end_;
  pid_t root_ = 0;
  std::list<Process> processes_;
  Process* program_ = nullptr;
  std::optional<End> end_;
  std::optional<protocol::Sample> sample_;
  double sampled_at_ = 0;
  bool only_threads_wanted_ = false;
  double progress_at_ = 0;
  double moved_at_ = 0;
  std::uint64_t others_writes_ = 0;
};

/// The threads in a dump of Python's faulthandler, with the main one's line of source.
protocol::Snapshot snapshot_from_dump(std::string_view dump);

}  // namespace accel::supervise
