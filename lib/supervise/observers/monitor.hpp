// Samples the ranks of one attempt, and answers requests for their status and their stacks.
#pragma once

#include <functional>
#include <vector>

#include "analysis/status.hpp"
#include "supervise/observers/evidence_collector.hpp"
#include "supervise/observers/idle_cores.hpp"
#include "supervise/profile/profiler.hpp"
#include "supervise/workers/gpu_watch.hpp"

namespace accel::supervise {

/// The history of the job's pace, which lasts through all attempts.
struct PaceHistory : analysis::History {
  double began = now();
};

class Monitor {
 public:
  Monitor(asio::io_context& io, Attempt& attempt, EvidenceCollector& evidence,
          SnapshotQueue& snapshots, const GpuWatch& gpus, PaceHistory& history);

  /// Starts sampling again. Sampling stops by itself while no rank takes steps or uses collectives,
  /// so that a quiet job causes no wake-ups.
  void resume();
  std::vector<analysis::RankStatus> describe();
  /// Returns the steps of the Python rank that has come furthest, or those of the first C++ rank.
  protocol::Steps steps() const;
  /// Returns the timings of the ranks that have taken steps, including those that have ended.
  std::vector<analysis::RankTiming> timings() const;
  std::uint64_t peak_memory() const { return peak_memory_; }
  /// Adds the ranks to `status`, with their stacks or snapshots if `request` asks for those.
  void answer(const protocol::GetStatus& request, analysis::MachineStatus status,
              const std::function<void(analysis::MachineStatus)>& then);
  /// Passes a request on to the ranks' observers, and replies with all of their replies.
  void ask_ranks(const protocol::AskRanks& ask, const protocol::OnReply& reply);
  Profiler& profiler() { return profiler_; }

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
  std::optional<analysis::RankTiming> timing_of(std::size_t slot) const;
  void add_stacks(std::vector<analysis::RankStatus>& ranks, int only_rank) const;

  Attempt& attempt_;
  EvidenceCollector& evidence_;
  SnapshotQueue& snapshots_;
  const GpuWatch& gpus_;
  PaceHistory& history_;
  std::vector<Rank> ranks_;
  IdleCores idle_cores_;
  double idle_cores_of_rank_ = -1;
  std::uint64_t peak_memory_ = 0;
  Timer timer_;
  Profiler profiler_;
  double watched_at_ = now();  ///< When a command last asked for the status.
  double read_at_ = now();     ///< When the ranks' use of the CPU was last read.
  double charted_at_ = 0;      ///< When the pace was last added to `history_`.
  double snapshots_at_ = 0;    ///< When a command last had the ranks' stacks collected.
};

}  // namespace accel::supervise
