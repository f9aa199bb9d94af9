// What happened on one machine during one attempt (one run of all ranks). `judge`, in verdict.hpp,
// compares the Outcomes of all machines to find out why the attempt ended.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analysis/checks/evidence.hpp"
#include "analysis/checks/finding.hpp"
#include "analysis/rank_error.hpp"
#include "analysis/rank_snapshot.hpp"
#include "analysis/timing/time_use.hpp"
#include "base/os/process.hpp"
#include "protocol/shared/autosave.hpp"

namespace accel {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExitStatus, code, signal)
}  // namespace accel

namespace accel::analysis {

/// The last figures that accel took from a running rank.
struct LastReading {
  double time = 0;           ///< Seconds from the attempt's start.
  std::int64_t step = -1;    ///< -1 if the rank has reported no step.
  std::uint64_t memory = 0;  ///< The resident bytes of the rank's program and its loader workers.

  ACCEL_FIELDS(LastReading, time, step, memory)
};

/// How a rank's process ended, and what accel did to it.
struct RankProcess {
  int rank = 0;
  std::string device;
  int pid = 0;
  ExitStatus status;
  double ended = 0;        ///< Seconds from the attempt's start until the rank exited or raised.
  bool signalled = false;  ///< True if accel had told the rank to stop before it ended.
  /// True if the program failed with `status` but did not exit, so that accel had to end it.
  bool lingered = false;
  /// True if the rank was healthy when a stop signal, or a machine that arrived, stopped the job.
  bool stop_requested = false;
  bool killed = false;  ///< True if accel sent the rank SIGKILL.
  /// What the rank was saving when accel ended it, such as "writing /run/last.pt"; or empty.
  std::string cut_save;
  bool has_input = false;  ///< True for the rank that gets accel's standard input.
  std::optional<LastReading> last_reading;

  ACCEL_FIELDS(RankProcess, rank, device, pid, status, ended, signalled, lingered, stop_requested,
               killed, cut_save, has_input, last_reading)
};

struct RankOutcome : RankProcess {
  RankError error;
  RankSnapshot snapshot;  ///< Where the rank stood when the job stalled, or else where it raised.
};

/// True if a rank that ended badly looks like the victim of another rank's failure.
bool is_consequence(const RankOutcome& rank);

/// How the process ended that hosted the c10d store, through which the ranks find one another.
struct StoreDeath {
  int pid = 0;
  ExitStatus status;
};

struct Outcome {
  std::string host;
  std::string python;     ///< The Python that accel chose for the ranks; empty if it chose none.
  double seconds = 0;     ///< How long the attempt ran.
  double productive = 0;  ///< The seconds in which this machine's ranks made progress.
  double importing = 0;   ///< The seconds in which one of its ranks was importing modules.
  std::vector<RankOutcome> ranks;
  int machines = 1;       ///< How many machines took part in the attempt.
  int world_size = 1;     ///< How many ranks took part, on all machines.
  int store_port = 0;     ///< The ranks' MASTER_PORT.
  int stop_signal = 0;    ///< The signal that stopped this launcher; SIGPIPE for a closed output.
  double hung_after = 0;  ///< The value of --hang_timeout if that ended the attempt, or else 0.
  /// The seconds without progress when accel asked the ranks for their stacks; 0 if it did not.
  double idle = 0;
  bool warned = false;      ///< True if the job had been idle for longer than --hang_warning.
  bool has_output = false;  ///< True if ranks kept printing while they made no progress.
  std::string start_error;  ///< Why the ranks could not be started; empty if they were.
  int start_exit_code = 0;
  /// How many processes the kernel killed for memory in the job's cgroup; -1 if that is not known.
  std::int64_t oom_kills = -1;
  std::uint64_t memory_limit = 0;  ///< The cgroup's limit in bytes, or 0 if it has none.
  std::uint64_t shm_size = 0;      ///< The size of /dev/shm in bytes.
  std::uint64_t shm_free = 0;
  /// What NVML found after a failure, such as "GPU 1 is lost: ...".
  std::vector<std::string> gpu_faults;
  /// One sentence for each orphaned process that accel ended while it was still working.
  std::vector<std::string> cut_orphans;
  std::optional<StoreDeath> store_death;
  protocol::Steps steps;                           ///< Those of the rank that came furthest.
  std::optional<protocol::Checkpoint> checkpoint;  ///< The last one that the ranks reported.
  Trainings trainings;  ///< The ranks' last evidence for the checks of the training.
  Findings findings;    ///< What those checks had found while the job ran.
  std::vector<RankTiming> timings;
  std::uint64_t peak_memory = 0;  ///< The most bytes that a rank and its loader workers were using.
};

/// The outcomes of an attempt's machines. A machine that was lost has none.
using Outcomes = std::vector<std::optional<Outcome>>;

void to_json(nlohmann::json& json, const Outcome& outcome);
void from_json(const nlohmann::json& json, Outcome& outcome);

/// Returns `outcome` made small enough to go to other machines. Errors and stacks beyond `budget`
/// bytes in all are left out, first those of ranks that only waited or that accel stopped.
Outcome trimmed(Outcome outcome, std::size_t budget = 128 << 10);

/// Reads what another machine has sent. A malformed body becomes an outcome with a `start_error`.
Outcome read_outcome(const nlohmann::json& body);

/// Points at one rank's outcome, and at the outcome of its machine.
struct RankRef {
  const Outcome* machine;
  const RankOutcome* rank;

  const RankOutcome* operator->() const { return rank; }
  bool operator==(const RankRef&) const = default;
};

using RankRefs = std::vector<RankRef>;

std::vector<int> rank_numbers(const RankRefs& ranks);

/// Puts the items for which `key_of` returns the same into one group. The order is kept.
template <typename Item>
std::vector<std::vector<Item>> group_by(const std::vector<Item>& items, const auto& key_of) {
  std::vector<std::vector<Item>> groups;
  std::map<decltype(key_of(items.front())), std::size_t> indexes;
  for (const Item& item : items) {
    const auto [entry, is_new] = indexes.emplace(key_of(item), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(item);
  }
  return groups;
}

}  // namespace accel::analysis
