// Samples the ranks of one attempt, and answers requests for their status and their stacks.
#pragma once

#include <functional>
#include <vector>

#include "analysis/status.hpp"
#include "supervise/observers/evidence_collector.hpp"
#include "supervise/workers/gpu_watch.hpp"

namespace accel::supervise {

class Monitor {
 public:
  Monitor(asio::io_context& io, Attempt& attempt, EvidenceCollector& evidence,
          SnapshotQueue& snapshots, const GpuWatch& gpus);

  /// Starts sampling again. Sampling stops by itself while no rank uses collectives, so that a
  /// quiet job causes no wake-ups.
  void resume();
  std::vector<analysis::RankStatus> describe();
  /// Adds the ranks to `status`, with their stacks or snapshots if `request` asks for those.
  void answer(const protocol::GetStatus& request, analysis::MachineStatus status,
              const std::function<void(analysis::MachineStatus)>& then);
  /// Passes a request on to the ranks' observers, and replies with all of their replies.
  void ask_ranks(const protocol::AskRanks& ask, const protocol::OnReply& reply);

 private:
  struct Reading {
    double time = 0;
    double cpu_seconds = 0;
    std::int64_t collectives = -1;
  };
  /// A rank's CPU use and collectives per second are measured from `older` to the present. `older`
  /// and `newer` lie at least a second apart.
  struct Rank {
    analysis::WaitMeter meter;
    Reading older, newer;
  };

  void sample();
  analysis::RankStatus describe(std::size_t slot);
  void add_stacks(std::vector<analysis::RankStatus>& ranks, int only_rank) const;

  Attempt& attempt_;
  EvidenceCollector& evidence_;
  SnapshotQueue& snapshots_;
  const GpuWatch& gpus_;
  std::vector<Rank> ranks_;
  Timer timer_;
  double watched_at_ = now();  ///< When a command last asked for the status.
  double read_at_ = now();     ///< When the ranks' use of the CPU was last read.
  double snapshots_at_ = 0;    ///< When a command last had the ranks' stacks collected.
};

}  // namespace accel::supervise
