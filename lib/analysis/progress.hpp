// Decides what counts as progress, and so for how long a machine's ranks have made none.
//
// A rank makes progress when it finishes a collective, updates its counters in shared memory
// (contract::Board) or comes to its end. Output counts too, but only while the rank's main thread
// moves, since a logging thread goes on printing in a job that hangs. All times are seconds on this
// machine's steady clock.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "analysis/outcome.hpp"

namespace accel::analysis {

/// One answer of a rank's process to the supervisor's regular question of whether it is moving.
struct ReceivedHeartbeat {
  double time = 0;
  protocol::Heartbeat heartbeat;
  std::uint64_t progress_before = 0;  ///< The counter in the same process's previous heartbeat.
  /// True if the process is the rank's program, or has called init_process_group.
  bool from_trainer = false;

  ACCEL_FIELDS(ReceivedHeartbeat, time, heartbeat, progress_before, from_trainer)
};

/// What a rank's processes have used so far, not counting accel's observer inside them.
struct ResourceUse {
  double cpu_seconds = 0;
  double disk_bytes = 0;        ///< The bytes read from and written to storage.
  bool waits_for_disk = false;  ///< True if one of the processes is in an uninterruptible wait.

  ACCEL_FIELDS(ResourceUse, cpu_seconds, disk_bytes, waits_for_disk)
};

/// What the supervisor has seen of one rank.
struct RankActivity {
  std::vector<ReceivedHeartbeat> heartbeats;  ///< The heartbeats received since the last check.
  double output_at = 0;  ///< When the rank last printed, NCCL's watchdog aside; 0 if never.
  double ended_at = 0;   ///< When the rank's program came to its end; 0 if it has not.
  /// A counter in shared memory that a C++ rank raises at each step and collective.
  std::uint64_t beats = 0;

  /// True if accel's observer, inside the rank's main process, is connected to the supervisor.
  bool connected = false;
  protocol::Heartbeat latest;  ///< That observer's last heartbeat.
  /// For how many seconds that observer has left a request for a heartbeat unanswered.
  double silence = 0;
  /// How many write calls the program's children have made. They are counted only while the main
  /// thread is stalled outside a collective.
  std::uint64_t writes_by_others = 0;

  bool importing = false;          ///< True if one of the rank's processes is importing a module.
  std::optional<ResourceUse> use;  ///< Measured only during an import.
  bool prompting = false;  ///< True if one of the processes waits for a person, as a debugger does.
  /// For how many seconds the interpreter has been shutting down; empty if it is not.
  std::optional<double> exiting_for;

  ACCEL_FIELDS(RankActivity, heartbeats, output_at, ended_at, beats, connected, latest, silence,
               writes_by_others, importing, use, prompting, exiting_for)
};

/// The input to `check_progress`: what all of a machine's ranks are doing at one moment.
struct ProgressCheck {
  double time = 0;
  std::vector<RankActivity> ranks;
  bool paused = false;  ///< True if the job is suspended, as by Ctrl-Z.
  /// True if accel itself holds the ranks up, as when their output cannot be written.
  bool held_up = false;
  bool profiled = false;  ///< True if torch's profiler may pause a rank, which otherwise trains on.

  ACCEL_FIELDS(ProgressCheck, time, ranks, paused, held_up, profiled)
};

/// The moment at which accel asks the ranks for snapshots, to explain why they make no progress.
struct SnapshotRequest {
  double time = 0;
  double output_at = 0;      ///< When any rank last printed.
  bool for_warning = false;  ///< True if the whole job has been idle for --hang_warning.

  ACCEL_FIELDS(SnapshotRequest, time, output_at, for_warning)
};

/// When a machine's ranks last made progress, and the totals since they were started. Each call of
/// `check_progress` updates it.
struct Progress {
  /// The readings with which a running import's next readings are compared.
  struct Import {
    double time = 0;
    ResourceUse use;
    std::int64_t modules = 0;
  };
  struct Rank {
    double progress_at = 0;  ///< When the rank last finished a collective.
    double moved_at = 0;     ///< When its main thread was last known to move.
    std::uint64_t writes_by_others = 0;
    std::optional<Import> import;  ///< Set while the rank is importing.
  };
  /// How the job stood when accel asked the idle ranks for their stacks. Each field means the same
  /// as the field of that name in `Outcome`.
  struct Stall {
    double idle = 0;
    bool has_output = false;
    bool warned = false;
  };

  double began = 0;
  double checked_at = began;
  std::optional<double> worked_at;  ///< When a rank last made progress.
  /// When idleness was last not held against the ranks, as during an import or after Ctrl-Z.
  double excused_at = began;
  double profiled_at = 0;  ///< The time up to this moment is no hang, but may be productive.
  std::uint64_t beats = 0;
  std::vector<Rank> ranks;
  double productive = 0;
  double importing = 0;
  bool import_is_stuck = false;  ///< True if ranks are importing, and none of them is at work.
  std::optional<Stall> stall;    ///< Set by a request for snapshots, and cleared by progress.

  /// Returns the seconds without progress that counted towards a hang at the last check.
  double idle() const;
};

/// Returns `progress` brought up to date. This is the only place that decides what is progress.
Progress check_progress(Progress progress, const ProgressCheck& check);

/// Returns `progress` with `stall` set: how long the ranks had been idle when accel asked for their
/// stacks, and whether they were still printing.
Progress with_stall(Progress progress, const SnapshotRequest& request);

/// Returns `machine` with its productive time, its time in imports and its stall filled in.
Outcome with_progress(Outcome machine, const Progress& progress);

/// True for the lines that NCCL's watchdog logs to stderr. After a timeout it logs on every rank
/// for up to a minute, which must not look like progress.
bool is_watchdog_output(std::string_view bytes);

}  // namespace accel::analysis
