#include "rendezvous/coordinator/membership.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/network.hpp"
#include "base/text.hpp"

namespace accel::rendezvous {
namespace {

constexpr std::size_t kMostListed = 16;

std::map<std::string, std::string> settings_of(const Hello& hello, bool with_total) {
  auto settings = hello.common;
  settings["num_machines"] = std::to_string(hello.launchers);
  if (hello.min_machines < hello.launchers)
    settings["num_machines"].insert(0, std::to_string(hello.min_machines) + ":");
  settings["rdzv_backend"] = hello.on_arrival ? "c10d" : "static";
  if (with_total) settings["num_processes"] = std::to_string(hello.total_ranks);
  return settings;
}

/// Numbers the machines, and each launcher's ranks on its machine.
void place_on_machines(const std::vector<Hello>& all, std::vector<Place>& places) {
  std::map<std::string, int> numbers;
  std::vector<int> sizes;
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Hello& hello = all[index];
    const std::string machine =
        hello.shares_machine ? hello.host_name + " " + hello.address : std::to_string(index);
    const int number = numbers.try_emplace(machine, static_cast<int>(sizes.size())).first->second;
    sizes.resize(numbers.size());
    places[index].machine_rank = number;
    places[index].first_local_rank = sizes[number];
    sizes[number] += hello.local_ranks;
  }
  for (Place& place : places) {
    place.machines = static_cast<int>(sizes.size());
    place.local_world_size = sizes[place.machine_rank];
  }
}

}  // namespace

std::string unit_of(const Hello& hello) { return hello.shares_machine ? "task" : "machine"; }

std::string name_of(const Hello& hello, std::optional<int> index) {
  return index ? fmt::format("{} {} ({})", unit_of(hello), *index, hello.host_name)
               : fmt::format("machine {}", hello.host_name);
}

std::string name_of(const Hello& hello) {
  return name_of(hello, hello.on_arrival ? std::nullopt : std::optional(hello.index));
}

bool has_own_id(const Hello& hello) { return hello.job_id != "none"; }

std::optional<std::string> program_mismatch(const Hello& first, const Hello& second) {
  const Program& ours = first.program;
  const Program& theirs = second.program;
  if (ours.role != theirs.role) return std::nullopt;
  const auto explain = [&](const std::string& one, const std::string& other, const char* remedy) {
    return fmt::format(
        "the launchers run different programs: {} on {}, but {} on {}. If these are two jobs, give "
        "each its own port. If they are one job, {}",
        one, name_of(first), other, name_of(second), remedy);
  };
  if (ours.name != theirs.name)
    return explain(ours.name, theirs.name, "give each program its own --role");
  if (has_own_id(first) || !code_differs(ours, theirs)) return std::nullopt;
  return explain(ours.path.empty() ? ours.name : ours.path,
                 theirs.path.empty() ? "other code" : theirs.path + ", whose code differs,",
                 "make the code the same, or give all its launchers the same --rdzv_id");
}

std::optional<std::string> disagreement(const Hello& first, const Hello& second) {
  const bool with_total = first.total_ranks > 0 && second.total_ranks > 0;
  auto ours = settings_of(first, with_total);
  auto theirs = settings_of(second, with_total);
  if (ours == theirs) return std::nullopt;

  for (const auto& entry : theirs) ours.try_emplace(entry.first);
  const auto show = [](const std::string& value) { return value.empty() ? "not set" : value; };
  text::Strings lines;
  for (const auto& [name, value] : ours) {
    if (value == theirs[name] || lines.size() == kMostListed) continue;
    lines.push_back(fmt::format("  {} is {} on {}, but {} on {}", name, show(value), name_of(first),
                                show(theirs[name]), name_of(second)));
  }
  if (lines.empty()) return std::nullopt;
  return "the machines' settings differ; make them the same and start again:\n" +
         text::join(lines, "\n");
}

std::optional<std::string> miscount(const std::vector<Hello>& all) {
  std::int64_t sum = 0;
  text::Strings terms;
  for (const Hello& hello : all) {
    sum += hello.local_ranks;
    if (terms.size() < kMostListed) terms.push_back(std::to_string(hello.local_ranks));
  }
  if (sum > config::kMostRanks) return fmt::format("{} ranks are more than accel can start", sum);
  if (all.size() > kMostListed) terms.emplace_back("...");
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Hello& hello = all[index];
    if (hello.total_ranks == 0 || hello.total_ranks == sum) continue;
    return fmt::format(
        "num_processes is {} on {}, but the machines have {} = {} ranks; give every machine its "
        "own --nproc_per_node, and the true total or none",
        hello.total_ranks, name_of(hello, static_cast<int>(index)), text::join(terms, " + "), sum);
  }
  return std::nullopt;
}

std::vector<Place> places_of(const std::vector<Hello>& all, const Hello& store_host,
                             int store_seat) {
  std::vector<Place> places(all.size());
  place_on_machines(all, places);

  const Hello& main = all.front();
  const bool main_beside_store = store_seat == 0 || is_loopback(main.dialled);
  const auto outsider =
      std::ranges::find_if(all, [](const Hello& hello) { return !is_loopback(hello.dialled); });
  int ranks = 0;
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Hello& hello = all[index];
    Place& place = places[index];
    place.index = static_cast<int>(index);
    place.first_rank = ranks;
    ranks += hello.local_ranks;
    place.store_name = store_seat >= 0 ? name_of(store_host, store_seat) : name_of(store_host);
    place.store_seat = store_seat;

    // The way by which a launcher reached the store's machine is known to work, even through NAT.
    const bool looped = is_loopback(hello.dialled) && outsider != all.end();
    if (main.chosen || !main_beside_store) {
      place.master_addr = main.address;
    } else if (!looped) {
      place.master_addr = hello.dialled;
    }
    if (looped) {
      place.outside_dialled = outsider->dialled;
      place.outside_address = outsider->address;
    }
  }
  for (Place& place : places) place.world_size = ranks;
  return places;
}

}  // namespace accel::rendezvous
