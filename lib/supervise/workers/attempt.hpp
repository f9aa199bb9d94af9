// The state of one run of this machine's ranks, which the parts of RankProcesses share.
#pragma once

#include <algorithm>
#include <deque>

#include <accel/board.hpp>

#include "supervise/workers/worker.hpp"

namespace accel::supervise {

struct Attempt {
  contract::Board board;
  /// This run's results that concern the whole machine, such as OOM kills. EvidenceCollector adds
  /// the ranks' results and their progress.
  analysis::Outcome machine;
  std::deque<Worker> workers;  ///< One for each rank; the index is its slot in `board`.
  double began = now();
  int running = 0;      ///< How many workers have been started and have not exited.
  bool paused = false;  ///< True while the job is suspended, as by Ctrl-Z.

  /// Returns the steps of the rank that has come furthest.
  protocol::Steps steps() const {
    const auto done = [](const Worker& worker) { return worker.observation.steps().done; };
    return std::ranges::max_element(workers, {}, done)->observation.steps();
  }
};

}  // namespace accel::supervise
