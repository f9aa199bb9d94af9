// What a running job says about itself, on the control socket and between its launchers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "analysis/outcome.hpp"
#include "analysis/wait_statistics.hpp"

namespace accel::analysis {

/// A number that is not known is -1.
struct RankStatus {
  int rank = 0;
  int pid = 0;
  std::string device;
  /// "starting", "running", "waiting", "stopped", "exited", "failed" or "unknown".
  std::string state = "unknown";
  std::string detail;  ///< The call that it waits in, the line that it runs, or how it ended.
  std::int64_t collectives = -1;
  double rate = -1;          ///< Of those, a second.
  std::int64_t memory = -1;  ///< Resident bytes.
  double cpu = -1;           ///< In cores.
  double gpu = -1;           ///< The share of time for which its GPU is busy.
  std::int64_t gpu_memory = -1;
  std::string output;  ///< Its last line or, with its stack, its last few.
  std::string stack;
  WaitStatistics pace;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(RankStatus, rank, pid, device, state, detail, collectives, rate,
                                 memory, cpu, gpu, gpu_memory, output, stack, pace)
};

struct MachineStatus {
  std::string host;
  /// "meeting", "spare", "running", "suspended", "stopping" or "ending"; empty if the machine did
  /// not answer.
  std::string state;
  std::string awaited;               ///< Who is missing, while machines meet.
  std::vector<std::string> changes;  ///< The last few among the machines.
  int attempt = 0;                   ///< From 0.
  int restarts = 0;
  int max_restarts = 0;
  int world_size = 0;
  double productive = 0;  ///< Seconds, over all attempts.
  double idle = -1;       ///< Seconds without progress; -1 if it has no rank left.
  bool warned = false;    ///< Whether the whole job's have outlasted the hang warning.
  std::vector<RankStatus> ranks;
  std::optional<Outcome> outcome;  ///< The evidence so far, if snapshots were asked for.

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(MachineStatus, host, state, awaited, changes, attempt, restarts,
                                 max_restarts, world_size, productive, idle, warned, ranks, outcome)
};

/// What stays the same while a job runs.
struct JobInfo {
  std::string id;
  int pid = 0;            ///< Of the accel that the user started.
  std::string command;    ///< With its secrets masked.
  std::string started;    ///< "2026-03-01T09:30:00Z"
  std::string logs;       ///< The run's folder, if there is one.
  std::string directory;  ///< The job's working directory.

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(JobInfo, id, pid, command, started, logs, directory)
};

struct Answer {
  JobInfo card;
  double seconds = 0;
  std::vector<MachineStatus> machines;
};

/// The whole job, as the commands show it.
struct JobStatus {
  struct Rank : RankStatus {
    std::string host;
  };

  explicit JobStatus(const Answer& answer);

  JobInfo card;
  double seconds = 0;
  std::string state = "unknown";  ///< A machine's, or "stuck" once there is a verdict.
  std::string awaited;
  std::vector<std::string> changes;
  int attempt = 0;
  int restarts = -1;
  int max_restarts = 0;   ///< -1 if it is not known.
  double productive = 0;  ///< As a share of the time.
  std::vector<Rank> ranks;
  std::vector<std::string> silent_hosts;
  std::vector<std::string> spares;  ///< Those that were asked.
  std::vector<Straggler> stragglers;
  /// Whether the job has stood still for so long that its positions are worth asking for.
  bool seems_stuck = false;
  std::string verdict;
  std::optional<int> exit_code;  ///< Of a job that has ended. Its state is then its result.
};

/// The job that a report.json describes, or none if that is damaged. Without a final report its
/// state is "unknown", and its verdict begins with `if_unfinished`.
std::optional<JobStatus> ended_job(std::string_view report, const std::string& folder,
                                   const std::string& if_unfinished = "");

}  // namespace accel::analysis
