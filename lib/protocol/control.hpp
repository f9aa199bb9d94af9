// The requests with which commands such as `accel status` and `accel stop` reach a running job.
//
// A command sends AskMachines to one launcher. That launcher gives the request inside to every
// machine, through the store or ssh, and returns the replies unread. AskRanks does the same for
// the ranks of one machine. So a new request to the ranks needs no change in the launcher.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "analysis/status.hpp"
#include "protocol/shared/envelope.hpp"

namespace accel::protocol {

struct MachineReply {
  std::string host;
  Json body;  ///< Null if the machine did not answer in time.

  ACCEL_FIELDS(MachineReply, host, body)
};

using OnMachineReplies = std::function<void(std::vector<MachineReply>)>;

struct AskMachines {
  static constexpr auto kType = "ask_machines";

  struct Reply {
    analysis::JobInfo job;
    double seconds = 0;  ///< How long the job has run.
    std::vector<MachineReply> machines;

    ACCEL_FIELDS(Reply, job, seconds, machines)
  };

  Envelope request;        ///< One of the requests below.
  double timeout = 1;      ///< How many seconds the other machines have to answer.
  bool everywhere = true;  ///< If false, only the launcher that is asked answers.

  ACCEL_FIELDS(AskMachines, request, timeout, everywhere)
};

// The requests that one machine answers.

struct GetStatus {
  static constexpr auto kType = "status";
  using Reply = analysis::MachineStatus;

  enum class Topic {
    summary,    ///< The launcher's own state, without its ranks.
    status,     ///< Adds what each rank is doing.
    stacks,     ///< Adds the ranks' stacks and recent output.
    snapshots,  ///< Adds the evidence for a hang analysis, which costs the ranks a tenth of a
                ///< second.
  };

  Topic topic = Topic::summary;
  int rank = -1;         ///< Limits the stacks to this rank; -1 for all ranks.
  bool history = false;  ///< If true, the reply has the history of the job's pace.

  ACCEL_FIELDS(GetStatus, topic, rank, history)
};

/// Stops the whole job as SIGTERM does, so that the ranks can save a checkpoint. The reply comes at
/// once, without waiting for them.
struct Stop {
  static constexpr auto kType = "stop";
  struct Reply {};
};

/// While the ranks save for a stop, their first machine asks all machines whether they still write.
struct PollWrites {
  static constexpr auto kType = "poll_writes";

  struct Reply {
    double quiet_for = 0;  ///< The seconds since one of this machine's ranks last wrote.

    ACCEL_FIELDS(Reply, quiet_for)
  };

  double job_quiet_for = 0;  ///< The shortest such time that the sender knows of.

  ACCEL_FIELDS(PollWrites, job_quiet_for)
};

/// The machine of rank 0 tells all machines what the checks of the training have found so far. Each
/// replies with its ranks' evidence, for the next check.
struct ShareFindings {
  static constexpr auto kType = "share_findings";
  using Reply = analysis::Trainings;

  analysis::Findings findings;

  ACCEL_FIELDS(ShareFindings, findings)
};

struct RankReply {
  int rank = 0;
  /// The rank's answer. It is null if accel's observer does not run in the rank, does not know the
  /// request, or was too slow.
  Json body;

  ACCEL_FIELDS(RankReply, rank, body)
};

/// Asks a launcher to pass `request`, one of those in shared/observer.hpp, on to each of its ranks.
/// The observer (accel's code inside the rank's process) answers it.
struct AskRanks {
  static constexpr auto kType = "ask_ranks";
  using Reply = std::vector<RankReply>;

  Envelope request;
  int rank = -1;       ///< The only rank to ask, or -1 for all ranks.
  double timeout = 3;  ///< How many seconds the ranks have to answer.

  ACCEL_FIELDS(AskRanks, request, rank, timeout)
};

}  // namespace accel::protocol
