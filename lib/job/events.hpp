// The events that make up a job's record. On disk each event is one line of JSON that holds its
// type and its fields (see protocol::Envelope).
//
// Later releases must read old records. A field or an event may be added, since readers ignore what
// they do not know. Any other change needs a new `kFormat`, and a reader for the old format.
#pragma once

#include <string>
#include <vector>

#include "protocol/report.hpp"

namespace accel::job {

inline constexpr int kFormat = 1;

// Each event's `time` is in seconds since 1970. The Recorder fills it in.

/// The first event that each of a job's launchers writes. It says what runs, and where.
struct Started {
  static constexpr auto kType = "started";

  int format = kFormat;
  std::string command;    ///< The program and its arguments, with secrets masked.
  std::string directory;  ///< The working directory.
  std::string host;
  int pid = 0;          ///< The pid of the accel process that the user started.
  std::string log_dir;  ///< The folder of this run's logs; empty if there are none.
  double time = 0;
  /// The words with which `accel resume` repeats the launch, with secrets masked. They are empty
  /// for a launcher that another accel started.
  std::vector<std::string> flags;
  std::vector<std::string> program;
  // These three fields are those of config::History.
  std::vector<std::string> earlier_jobs;
  std::string slurm_launch;
  int requeues = 0;
  std::string slurm_job;  ///< Slurm's id of the job; empty outside Slurm.

  ACCEL_FIELDS(Started, format, command, directory, host, pid, log_dir, time, flags, program,
               earlier_jobs, slurm_launch, requeues, slurm_job)
};

struct AttemptStarted {
  static constexpr auto kType = "attempt_started";

  int attempt = 0;
  int machines = 0;
  int world_size = 0;
  double time = 0;

  ACCEL_FIELDS(AttemptStarted, attempt, machines, world_size, time)
};

struct AttemptEnded {
  static constexpr auto kType = "attempt_ended";

  protocol::Report report;
  double time = 0;

  bool is_valid() const { return report.is_valid(); }

  ACCEL_FIELDS(AttemptEnded, report, time)
};

/// Machines have arrived, have left, or are given no ranks because they failed a health check.
struct MembershipChanged {
  static constexpr auto kType = "membership_changed";

  std::string text;
  double time = 0;

  ACCEL_FIELDS(MembershipChanged, text, time)
};

/// The ranks have written a checkpoint, or have resumed from one.
struct Checkpointed {
  static constexpr auto kType = "checkpointed";

  protocol::Checkpoint checkpoint;
  double time = 0;

  ACCEL_FIELDS(Checkpointed, checkpoint, time)
};

/// The checks have found something wrong with the training.
struct Found {
  static constexpr auto kType = "found";

  analysis::Finding finding;
  double time = 0;

  ACCEL_FIELDS(Found, finding, time)
};

/// accel has suggested a flag that would make the job faster.
struct Advised {
  static constexpr auto kType = "advised";

  std::string text;
  double time = 0;

  ACCEL_FIELDS(Advised, text, time)
};

/// The last event that a launcher writes, with the job's result. It is missing if the launcher
/// could not write it, as after a power cut.
struct Ended {
  static constexpr auto kType = "ended";

  protocol::Report report;
  double time = 0;

  bool is_valid() const { return report.is_valid(); }

  ACCEL_FIELDS(Ended, report, time)
};

}  // namespace accel::job
