#include "rendezvous/coordinator/sharing.hpp"

#include <map>
#include <set>

#include <fmt/format.h>

namespace accel::rendezvous {
namespace {

/// A matching of one machine's ranks to its devices, by augmenting paths.
class Matching {
 public:
  /// False if the rank must share. `choice` holds the place that it prefers, and gets its own.
  bool add(const text::Strings& visible, int& choice) {
    std::set<std::string> tried;
    return seat({&visible, &choice}, tried);
  }
  std::size_t size() const { return holders_.size(); }

 private:
  struct Rank {
    const text::Strings* visible;
    int* choice;
  };

  bool seat(Rank rank, std::set<std::string>& tried) {
    const int count = static_cast<int>(rank.visible->size());
    for (const bool displace : {false, true}) {
      for (int step = 0; step < count; ++step) {
        const int place = (*rank.choice + step) % count;
        const std::string& device = (*rank.visible)[place];
        const auto holder = holders_.find(device);
        const bool can_have =
            holder == holders_.end() ||
            (displace && tried.insert(device).second && seat(holder->second, tried));
        if (!can_have) continue;
        *rank.choice = place;
        holders_[device] = rank;
        return true;
      }
    }
    return false;
  }

  std::map<std::string, Rank> holders_;
};

/// Tells each task which device each local rank of its machine has got.
void list_machine_devices(const std::vector<Hello>& all, std::vector<Place>& places) {
  std::map<int, std::map<int, std::string>> machines;
  for (const Place& place : places) {
    for (int local_rank = place.first_local_rank; const int choice : place.devices)
      machines[place.machine_rank][local_rank++] = all[place.index].devices[choice];
  }
  for (Place& place : places) {
    if (place.devices.empty()) continue;
    for (const auto& [local_rank, device] : machines[place.machine_rank])
      place.machine_devices.push_back(device);
  }
}

}  // namespace

Shortage share_devices(const std::vector<Hello>& all, std::vector<Place>& places) {
  std::map<int, Matching> machines;
  const Place* short_of_devices = nullptr;
  for (Place& place : places) {
    const Hello& hello = all[place.index];
    if (hello.devices.empty()) continue;
    place.devices.resize(hello.local_ranks);
    for (int slot = 0; int& choice : place.devices) {
      choice = (place.first_local_rank + slot++) % static_cast<int>(hello.devices.size());
      if (machines[place.machine_rank].add(hello.devices, choice)) continue;
      if (!short_of_devices || hello.exclusive) short_of_devices = &place;
    }
  }
  list_machine_devices(all, places);
  if (!short_of_devices) return {};
  const Hello& hello = all[short_of_devices->index];
  const std::string ranks =
      fmt::format("{} ranks on {}", short_of_devices->local_world_size, hello.host_name);
  const std::string gpus = text::count(
      static_cast<std::int64_t>(machines[short_of_devices->machine_rank].size()), "GPU");
  if (!hello.exclusive) return {fmt::format("{} seem to share {}", ranks, gpus)};
  return {fmt::format("{} have only {} between them; start fewer tasks, or pass --oversubscribe to "
                      "share GPUs",
                      ranks, gpus),
          true};
}

}  // namespace accel::rendezvous
