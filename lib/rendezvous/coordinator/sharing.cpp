#include "rendezvous/coordinator/sharing.hpp"

#include <map>
#include <set>

#include <fmt/format.h>

namespace accel::rendezvous {
namespace {

/// Matches one machine's ranks to its devices. This is bipartite matching by augmenting paths: a
/// rank may take an earlier rank's device if that rank can move to another device.
class Matching {
 public:
  /// Finds a device for a rank that sees the devices `visible`. `choice` is an index into that
  /// list: first the preferred device, and then the matched one, which later calls may change.
  /// Returns false if no device is left, so that the rank must share.
  bool add(const text::Strings& visible, int& choice) {
    std::set<std::string> tried;
    return match({&visible, &choice}, tried);
  }
  std::size_t size() const { return holders_.size(); }

 private:
  struct Rank {
    const text::Strings* visible;
    int* choice;
  };

  bool match(Rank rank, std::set<std::string>& tried) {
    const int count = static_cast<int>(rank.visible->size());
    for (const bool displace : {false, true}) {
      for (int step = 0; step < count; ++step) {
        const int position = (*rank.choice + step) % count;
        const std::string& device = (*rank.visible)[position];
        const auto holder = holders_.find(device);
        const bool can_have =
            holder == holders_.end() ||
            (displace && tried.insert(device).second && match(holder->second, tried));
        if (!can_have) continue;
        *rank.choice = position;
        holders_[device] = rank;
        return true;
      }
    }
    return false;
  }

  std::map<std::string, Rank> holders_;
};

/// Fills in `machine_devices`, which lists the device of every rank on the launcher's machine.
void list_machine_devices(const std::vector<Join>& all, std::vector<Assignment>& assignments) {
  std::map<int, std::map<int, std::string>> machines;
  for (const Assignment& assignment : assignments) {
    for (int local_rank = assignment.first_local_rank; const int choice : assignment.devices)
      machines[assignment.machine_rank][local_rank++] = all[assignment.index].devices[choice];
  }
  for (Assignment& assignment : assignments) {
    if (assignment.devices.empty()) continue;
    for (const auto& [local_rank, device] : machines[assignment.machine_rank])
      assignment.machine_devices.push_back(device);
  }
}

}  // namespace

Shortage share_devices(const std::vector<Join>& all, std::vector<Assignment>& assignments) {
  std::map<int, Matching> machines;
  const Assignment* short_of_devices = nullptr;
  for (Assignment& assignment : assignments) {
    const Join& join = all[assignment.index];
    if (join.devices.empty()) continue;
    assignment.devices.resize(join.local_ranks);
    for (int slot = 0; int& choice : assignment.devices) {
      choice = (assignment.first_local_rank + slot++) % static_cast<int>(join.devices.size());
      if (machines[assignment.machine_rank].add(join.devices, choice)) continue;
      if (!short_of_devices || join.exclusive) short_of_devices = &assignment;
    }
  }
  list_machine_devices(all, assignments);
  if (!short_of_devices) return {};
  const Join& join = all[short_of_devices->index];
  const std::string ranks =
      fmt::format("{} ranks on {}", short_of_devices->local_world_size, join.host_name);
  const std::string gpus = text::count(
      static_cast<std::int64_t>(machines[short_of_devices->machine_rank].size()), "GPU");
  if (!join.exclusive) return {fmt::format("{} seem to share {}", ranks, gpus)};
  return {fmt::format("{} have only {} between them; start fewer tasks, or pass --oversubscribe to "
                      "share GPUs",
                      ranks, gpus),
          true};
}

}  // namespace accel::rendezvous
