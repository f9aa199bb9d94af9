// The events of which a job record consists. On disk each event is one line, in an envelope.
//
// Records outlive releases. A field or an event may be added, since readers ignore what they do not
// know. Any other change needs a new format number, and a reader for the old format.
#pragma once

#include <string>

#include "protocol/report.hpp"

namespace accel::job {

inline constexpr int kFormat = 1;

// Each event's `time` is in seconds since 1970. The Recorder fills it in.

/// The first event of each launcher.
struct Started {
  static constexpr auto kType = "started";

  int format = kFormat;
  std::string command;    ///< The program and its arguments, with secrets masked.
  std::string directory;  ///< The working directory.
  std::string host;
  int pid = 0;          ///< The pid of the accel process that the user started.
  std::string log_dir;  ///< The folder of this run's logs; empty if there are none.
  double time = 0;

  ACCEL_FIELDS(Started, format, command, directory, host, pid, log_dir, time)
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

/// Machines have arrived, have left, or sit out after a failed health check.
struct MembershipChanged {
  static constexpr auto kType = "membership_changed";

  std::string text;
  double time = 0;

  ACCEL_FIELDS(MembershipChanged, text, time)
};

/// accel has suggested a flag that would make the job faster.
struct Advised {
  static constexpr auto kType = "advised";

  std::string text;
  double time = 0;

  ACCEL_FIELDS(Advised, text, time)
};

/// The last event of a launcher. It is missing if the launcher could not write it, as after a
/// power cut.
struct Ended {
  static constexpr auto kType = "ended";

  protocol::Report report;
  double time = 0;

  bool is_valid() const { return report.is_valid(); }

  ACCEL_FIELDS(Ended, report, time)
};

}  // namespace accel::job
