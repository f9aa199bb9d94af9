// The facts about one attempt on one machine, from which the report is made.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/rank_error.hpp"
#include "analysis/rank_snapshot.hpp"
#include "base/os/process.hpp"

namespace accel::analysis {

struct RankOutcome {
  int rank = 0;
  std::string device;
  int pid = 0;
  ExitStatus status;
  double ended = 0;        ///< Seconds after the attempt began, at which it exited or raised.
  bool signalled = false;  ///< Whether accel had told it to stop by then.
  bool lingered = false;   ///< Whether accel ended it, after its program had failed with `status`.
  bool stop_requested = false;  ///< Whether it was well when a stop signal or an arrival came.
  bool killed = false;          ///< Whether accel sent it SIGKILL.
  std::string cut_save;  ///< "writing /run/last.pt", if accel ended it in the middle of that.
  RankError words;
  RankSnapshot position;  ///< When the job was found to be stuck, or else where it raised.
};

/// Whether a rank that ended badly looks like the victim of another's failure.
bool is_consequence(const RankOutcome& rank);

struct Outcome {
  std::string host;
  double seconds = 0;
  double productive = 0;  ///< Of those, the seconds in which its ranks made progress.
  double importing = 0;   ///< And those in which one of them imported modules.
  std::vector<RankOutcome> ranks;
  int machines = 1;  ///< In the whole attempt, as the next.
  int world_size = 1;
  int store_port = 0;       ///< MASTER_PORT
  int stop_signal = 0;      ///< The signal that stopped this launcher; SIGPIPE for a closed output.
  double hung_after = 0;    ///< The hang timeout, if it struck.
  double idle = 0;          ///< Seconds without progress when the ranks' positions were taken.
  bool warned = false;      ///< Whether that had outlasted the hang warning.
  bool has_output = false;  ///< Whether ranks had written meanwhile, although they stood still.
  std::string start_error;  ///< Why ranks could not be started.
  int start_exit_code = 0;
  std::int64_t oom_kills = -1;  ///< In the cgroup during the attempt; -1 if it does not tell.
  std::uint64_t memory_limit = 0;
  std::uint64_t shm_size = 0;
  std::uint64_t shm_free = 0;
  std::vector<std::string> gpu_faults;   ///< "GPU 1 is lost: ...", of an attempt that went wrong.
  std::vector<std::string> cut_orphans;  ///< A sentence for each that accel ended at its work.
  /// "(node-a, pid 8812) was killed by SIGKILL", if the host of the workers' store died.
  std::string store_death;
};

/// One rank's outcome, with that of its machine.
struct RankRef {
  const Outcome* machine;
  const RankOutcome* rank;

  const RankOutcome* operator->() const { return rank; }
  /// "rank 3 (node-b, GPU 1, pid 8812)"
  std::string name() const;
};

using RankRefs = std::vector<RankRef>;

/// "rank 3", "ranks 0-2"
std::string name_ranks(const RankRefs& ranks);

/// Ranks with the same key go together. Groups keep the order given.
std::vector<RankRefs> group_by(const RankRefs& ranks,
                               const std::function<std::string(const RankOutcome&)>& key);

void to_json(nlohmann::json& json, const Outcome& outcome);
void from_json(const nlohmann::json& json, Outcome& outcome);

/// Returns `outcome` made small enough to go to other machines. Errors and stacks beyond `budget`
/// bytes in all are left out, first those of ranks that only waited or that accel stopped.
Outcome trimmed(Outcome outcome, std::size_t budget = 128 << 10);

/// Reads what another machine has sent. Nonsense becomes an outcome with a `start_error`.
Outcome read_outcome(const nlohmann::json& body);

}  // namespace accel::analysis
