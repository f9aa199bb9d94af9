#include "supervise/observers/snapshot_queue.hpp"

namespace accel::supervise {

void SnapshotQueue::request(std::vector<Worker*> workers, protocol::GetSnapshot request,
                            std::function<void()> then) {
  rounds_.push_back({std::move(workers), request, std::move(then)});
  if (rounds_.size() == 1) begin();
}

void SnapshotQueue::begin() {
  constexpr double kWaitForSnapshots = 3;
  const Round& round = rounds_.front();
  for (Worker* worker : round.workers) worker->observation.request_snapshots(round.request);
  await(now() + kWaitForSnapshots);
}

void SnapshotQueue::await(double deadline) {
  const Round& round = rounds_.front();
  bool all = true;
  for (Worker* worker : round.workers) all &= worker->observation.has_snapshots();
  if (!all && now() < deadline) return timer_.start(0.01, [=, this] { await(deadline); });
  round.then();
  rounds_.pop_front();
  if (!rounds_.empty()) begin();
}

}  // namespace accel::supervise
