#include "supervise/workers/pending_stops.hpp"

#include <algorithm>
#include <utility>

namespace accel::supervise {

void PendingStops::add(Worker& worker, Wait wait, std::function<void()> stop) {
  stops_.push_back({&worker, wait, std::move(stop)});
}

void PendingStops::poll() {
  if (stops_.empty()) return;
  Connections connections = workers_.front().connections();
  bool any_saves = false;
  for (Worker& worker : workers_) any_saves |= !worker.look_for_save(connections).empty();

  std::erase_if(stops_, [any_saves](const Stop& stop) {
    Worker& worker = *stop.worker;
    if (!worker.running()) return true;
    const bool waits = stop.wait == Wait::any_save   ? any_saves
                       : stop.wait == Wait::own_save ? !worker.activity.saving().empty()
                                                     : worker.activity.has_checkpoint_open();
    if (!waits) {
      stop.carry_out();
    } else if (now() - stop.added_at > kNoticeableWait) {
      worker.announce_wait();
    }
    return !waits;
  });
  if (!stops_.empty()) timer_.start(kLookInterval, [this] { poll(); });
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
