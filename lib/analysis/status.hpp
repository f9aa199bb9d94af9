// The status that each launcher reports for its machine, and the whole job's status made from
// those.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "analysis/outcome.hpp"
#include "analysis/timing/history.hpp"
#include "analysis/wait_statistics.hpp"

namespace accel::analysis {

/// What one rank is doing. A number that is not known is -1.
struct RankStatus {
  int rank = 0;
  int pid = 0;
  std::string device;
  /// "starting", "running", "waiting", "breakpoint", "stopped", "exited", "failed" or "unknown".
  std::string state = "unknown";
  std::string call;               ///< The collective that a waiting rank is in.
  std::int64_t collectives = -1;  ///< How many collectives the rank has entered.
  double rate = -1;               ///< Collectives per second.
  std::int64_t memory = -1;       ///< The resident bytes of the rank and of its loader workers.
  double cpu = -1;                ///< How many cores the rank keeps busy.
  double gpu = -1;                ///< The share of time for which its GPU is busy.
  std::int64_t gpu_memory = -1;
  /// The rank's last line of output, or its last few lines if its stack alone was asked for.
  std::string output;
  Site site;                       ///< The line that a running rank is at.
  std::optional<ExitStatus> exit;  ///< How the rank ended, if it has.
  /// The rank's stacks, if they were asked for.
  std::optional<RankSnapshot> snapshot;
  WaitStatistics wait_statistics;
  std::int64_t worker_memory = -1;   ///< The part of `memory` that the loader workers add.
  std::optional<RankTiming> timing;  ///< Set while the rank runs, from its first step on.

  std::optional<TimeShares> shares() const { return timing ? timing->recent.shares : std::nullopt; }
};

/// A save or a resume, as report.json lists it.
struct CheckpointEvent {
  std::string time;
  std::string path;
  std::int64_t step = 0;
  std::string text;

  ACCEL_FIELDS(CheckpointEvent, time, path, step, text)
};

struct MachineStatus {
  std::string host;
  /// "meeting" (in the rendezvous), "spare", "running", "suspended", "stopping" or "ending". It is
  /// empty if the machine did not answer.
  std::string state;
  std::string awaited;               ///< What the machine waits for before it starts its ranks.
  std::vector<std::string> changes;  ///< The last few arrivals and departures of machines.
  int attempt = 0;                   ///< The attempt's number, from 0.
  int restarts = 0;
  int max_restarts = 0;
  int world_size = 0;
  double productive = 0;  ///< The seconds in which ranks made progress, over all attempts.
  double redone = 0;      ///< The part of `productive` whose steps had to be done again.
  protocol::Steps steps;
  std::vector<CheckpointEvent> checkpoints;  ///< The last few saves and resumes.
  Findings findings;
  double idle = -1;     ///< The seconds without progress; -1 if the machine has no rank left.
  bool warned = false;  ///< True if every machine has been idle for longer than --hang_warning.
  std::vector<RankStatus> ranks;
  /// The ranks' stacks and errors, for explaining a hang. Set only if snapshots were asked for.
  std::optional<Outcome> outcome;
  std::vector<History::Point> history;  ///< Set only if it was asked for.
};

/// Returns the timings of those ranks that have one.
template <typename Rank>
std::vector<RankTiming> timings_of(const std::vector<Rank>& ranks) {
  std::vector<RankTiming> timings;
  for (const RankStatus& rank : ranks) {
    if (rank.timing) timings.push_back(*rank.timing);
  }
  return timings;
}

void to_json(nlohmann::json& json, const MachineStatus& machine);
void from_json(const nlohmann::json& json, MachineStatus& machine);

/// The facts that identify a job, and that do not change while it runs.
struct JobInfo {
  std::string id;
  int pid = 0;            ///< The pid of the accel that the user started.
  std::string command;    ///< The command line, with its secrets masked.
  std::string started;    ///< The time in UTC, such as "2026-03-01T09:30:00Z".
  std::string logs;       ///< The run's folder under --log_dir, if there is one.
  std::string directory;  ///< The job's working directory.

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(JobInfo, id, pid, command, started, logs, directory)
};

/// The replies of a job's machines to one request for their status.
struct StatusReplies {
  JobInfo info;
  double seconds = 0;  ///< How long the job has run.
  std::vector<MachineStatus> machines;
};

/// The whole job, as `accel status`, `ps` and `top` show it.
struct JobStatus {
  struct Rank : RankStatus {
    std::string host;
  };

  explicit JobStatus(const StatusReplies& replies);

  /// Returns the sum of the ranks' memory, or -1 if that of no rank is known.
  std::int64_t memory() const;

  JobInfo info;
  double seconds = 0;
  /// A value of MachineStatus::state; or "stuck"; or the result of a job that has ended.
  std::string state = "unknown";
  std::string awaited;
  std::vector<std::string> changes;
  /// For a job that has ended, when each attempt started and how it ended.
  std::vector<std::string> attempts;
  int attempt = 0;
  int restarts = -1;      ///< -1 if it is not known.
  int max_restarts = 0;   ///< -1 if it is not known.
  double productive = 0;  ///< The share of the job's time in which it made lasting progress.
  protocol::Steps steps;
  Pace pace;  ///< For a job that has ended, `summary` stands in for the bottleneck.
  std::vector<History::Point> history;
  /// For a job that has ended, the lines that accel printed then, and its report's "bottleneck".
  std::string summary;
  nlohmann::json last_bottleneck;
  std::vector<CheckpointEvent> checkpoints;  ///< The last few saves and resumes.
  Findings findings;
  std::vector<Rank> ranks;
  std::vector<std::string> silent_hosts;  ///< The machines that did not answer.
  std::vector<std::string> spares;        ///< The machines that stand by without ranks.
  std::vector<Straggler> stragglers;
  /// True if the job has been idle for so long that the caller should fetch the ranks' stacks, to
  /// find out why.
  bool seems_stuck = false;
  std::string verdict;           ///< The text that says why the job is stuck, or how it ended.
  std::optional<int> exit_code;  ///< Set if the job has ended.
};

/// Returns the job that a report.json describes, or nothing if the report is damaged. If the report
/// is not final, the job's state is "unknown" and its verdict is `if_unfinished`.
std::optional<JobStatus> ended_job(std::string_view report, const std::string& folder,
                                   const std::string& if_unfinished = "");

}  // namespace accel::analysis
