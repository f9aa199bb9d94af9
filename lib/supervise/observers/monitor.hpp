#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "analysis/status.hpp"
#include "supervise/workers/attempt.hpp"
#include "supervise/workers/gpu_watch.hpp"

namespace accel::supervise {

/// Samples the ranks of one attempt, and describes them to whoever asks.
class Monitor {
 public:
  Monitor(asio::io_context& io, Attempt& attempt, const GpuWatch& gpus);

  /// Sampling rests while no rank has collectives, so that a quiet job wakes nobody.
  void resume();
  std::vector<analysis::RankStatus> describe();
  /// Adds stacks or positions, if the question asks for them.
  void answer(const protocol::GetStatus& question, analysis::MachineStatus status,
              const std::function<void(analysis::MachineStatus)>& then);
  /// Passes a request on to the ranks' observers, and replies with all of their replies.
  void ask_ranks(const protocol::AskRanks& ask, const protocol::OnReply& reply);

 private:
  struct Reading {
    double time = 0;
    double cpu_seconds = 0;
    std::int64_t collectives = -1;
  };
  /// Rates are taken from the older of two readings that lie at least a second apart.
  struct Rank {
    analysis::WaitMeter meter;
    Reading older, newer;
  };

  void sample();
  analysis::RankStatus describe(std::size_t slot);

  Attempt& attempt_;
  const GpuWatch& gpus_;
  std::vector<Rank> ranks_;
  Timer timer_;
  double watched_at_ = now();
  double read_at_ = now();
  double inspected_at_ = 0;
};

}  // namespace accel::supervise
