#include "supervise/workers/pending_stops.hpp"

#include <algorithm>
#include <csignal>
#include <set>
#include <utility>

#include "base/process_tree.hpp"

namespace accel::supervise {

void PendingStops::signal_all(int signal, StopReason reason) {
  // A terminal's signals go to the whole process group, as they would without accel. SIGTERM goes
  // to the rank alone, because it may need its data loader workers while it saves a checkpoint.
  // Those are ended after the rank has exited.
  const bool group = signal == SIGINT || signal == SIGQUIT || signal == SIGHUP;
  for (Worker& worker : workers_) {
    if (!worker.running()) continue;
    const auto send = [=, &worker] {
      // A zombie has ended by itself, although accel has yet to handle its exit.
      if (process_state(worker.pid()) == 'Z') return;
      if (worker.is_failing() && reason == StopReason::peer_failed) return;
      worker.stop(signal, group);
    };
    if (reason == StopReason::peer_failed) {
      add(worker, Wait::own_save, send);
    } else if (worker.is_finishing() || !worker.handles(signal)) {
      add(worker, Wait::any_save, send);
    } else if (signal == SIGINT) {
      // Python raises KeyboardInterrupt on SIGINT even in the middle of torch.save, so hold the
      // signal back while the rank has a checkpoint file open.
      add(worker, Wait::open_checkpoint, send);
    } else {
      send();  // The rank has a handler, which may save a checkpoint on this signal.
    }
  }
  poll();
}

void PendingStops::add(Worker& worker, Wait wait, std::function<void()> stop) {
  stops_.push_back({&worker, wait, std::move(stop)});
}

void PendingStops::poll() {
  if (stops_.empty()) return;
  Connections connections = workers_.front().connections();
  std::set<const Worker*> saving;
  for (Worker& worker : workers_) {
    if (!worker.look_for_save(connections).empty() &&
        !worker.is_between_saves(now() - stops_.front().added_at))
      saving.insert(&worker);
  }

  std::erase_if(stops_, [&saving](const Stop& stop) {
    Worker& worker = *stop.worker;
    if (!worker.running()) return true;
    const bool waits = stop.wait == Wait::any_save   ? !saving.empty()
                       : stop.wait == Wait::own_save ? saving.contains(&worker)
                                                     : worker.activity.has_checkpoint_open();
    if (!waits) {
      stop.carry_out();
    } else if (now() - stop.added_at > kNoticeableWait) {
      worker.announce_wait();
    }
    return !waits;
  });
  if (!stops_.empty()) timer_.start(kScanInterval, [this] { poll(); });
}

bool PendingStops::stop_waiting() {
  std::erase_if(stops_, [](const Stop& stop) { return !stop.worker->running(); });
  for (const Stop& stop : stops_) {
    stop.worker->note_cut_save();
    stop.carry_out();
  }
  return !std::exchange(stops_, {}).empty();
}

}  // namespace accel::supervise
