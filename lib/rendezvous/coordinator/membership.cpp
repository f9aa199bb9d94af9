#include "rendezvous/coordinator/membership.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/network.hpp"
#include "base/text.hpp"
#include "rendezvous/program.hpp"

namespace accel::rendezvous {
namespace {

constexpr std::size_t kMostListed = 16;

std::map<std::string, std::string> settings_of(const Join& join, bool with_total) {
  auto settings = join.common_settings;
  settings["num_machines"] = std::to_string(join.max_launchers);
  if (join.min_machines < join.max_launchers)
    settings["num_machines"].insert(0, std::to_string(join.min_machines) + ":");
  settings["rdzv_backend"] = join.c10d ? "c10d" : "static";
  if (with_total) settings["num_processes"] = std::to_string(join.total_ranks);
  return settings;
}

/// Fills in each launcher's machine rank and local ranks. Several launchers may share a machine.
void number_machines(const std::vector<Join>& all, std::vector<Assignment>& assignments) {
  std::map<std::string, int> numbers;
  std::vector<int> sizes;
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Join& join = all[index];
    const std::string machine =
        join.shares_machine ? join.host_name + " " + join.address : std::to_string(index);
    const int number = numbers.try_emplace(machine, static_cast<int>(sizes.size())).first->second;
    sizes.resize(numbers.size());
    assignments[index].machine_rank = number;
    assignments[index].first_local_rank = sizes[number];
    sizes[number] += join.local_ranks;
  }
  for (Assignment& assignment : assignments) {
    assignment.machines = static_cast<int>(sizes.size());
    assignment.local_world_size = sizes[assignment.machine_rank];
  }
}

}  // namespace

std::string unit_of(const Join& join) { return join.shares_machine ? "task" : "machine"; }

std::string name_of(const Join& join, std::optional<int> index) {
  return index ? fmt::format("{} {} ({})", unit_of(join), *index, join.host_name)
               : fmt::format("machine {}", join.host_name);
}

std::string name_of(const Join& join) {
  return name_of(join, join.c10d ? std::nullopt : std::optional(join.requested_index));
}

bool has_run_id(const Join& join) { return join.run_id != "none"; }

std::optional<std::string> program_mismatch(const Join& first, const Join& second) {
  const ProgramIdentity& ours = first.program;
  const ProgramIdentity& theirs = second.program;
  if (ours.role != theirs.role) return std::nullopt;
  const auto explain = [&](const std::string& one, const std::string& other, const char* remedy) {
    return fmt::format(
        "the launchers run different programs: {} on {}, but {} on {}. If these are two jobs, give "
        "each its own port. If they are one job, {}",
        one, name_of(first), other, name_of(second), remedy);
  };
  if (ours.name != theirs.name)
    return explain(ours.name, theirs.name, "give each program its own --role");
  if (has_run_id(first) || !code_differs(ours, theirs)) return std::nullopt;
  return explain(ours.path.empty() ? ours.name : ours.path,
                 theirs.path.empty() ? "other code" : theirs.path + ", whose code differs,",
                 "make the code the same, or give all its launchers the same --rdzv_id");
}

std::optional<std::string> settings_mismatch(const Join& first, const Join& second) {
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

std::optional<std::string> rank_count_mismatch(const std::vector<Join>& all) {
  std::int64_t sum = 0;
  text::Strings terms;
  for (const Join& join : all) {
    sum += join.local_ranks;
    if (terms.size() < kMostListed) terms.push_back(std::to_string(join.local_ranks));
  }
  if (sum > config::kMostRanks) return fmt::format("{} ranks are more than accel can start", sum);
  if (all.size() > kMostListed) terms.emplace_back("...");
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Join& join = all[index];
    if (join.total_ranks == 0 || join.total_ranks == sum) continue;
    return fmt::format(
        "num_processes is {} on {}, but the machines have {} = {} ranks; give every machine its "
        "own --nproc_per_node, and either correct --num_processes or leave it out",
        join.total_ranks, name_of(join, static_cast<int>(index)), text::join(terms, " + "), sum);
  }
  return std::nullopt;
}

std::vector<Assignment> assign_ranks(const std::vector<Join>& all, const Join& store_host,
                                     int store_index) {
  std::vector<Assignment> assignments(all.size());
  number_machines(all, assignments);

  const Join& main = all.front();
  const bool main_beside_store = store_index == 0 || is_loopback(main.store_address);
  const auto remote =
      std::ranges::find_if(all, [](const Join& join) { return !is_loopback(join.store_address); });
  int ranks = 0;
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Join& join = all[index];
    Assignment& assignment = assignments[index];
    assignment.index = static_cast<int>(index);
    assignment.first_rank = ranks;
    ranks += join.local_ranks;
    assignment.store_name =
        store_index >= 0 ? name_of(store_host, store_index) : name_of(store_host);
    assignment.store_index = store_index;

    // If rank 0 is on the store's machine, each launcher is given the address at which it reached
    // the store. That address is known to work, even through NAT. But a loopback address will not
    // do in a job that has other machines, so such a launcher works out a better one by itself.
    const bool needs_outward_address = is_loopback(join.store_address) && remote != all.end();
    if (main.has_local_addr || !main_beside_store) {
      assignment.master_addr = main.address;
    } else if (!needs_outward_address) {
      assignment.master_addr = join.store_address;
    }
    if (needs_outward_address) {
      assignment.peer_store_address = remote->store_address;
      assignment.peer_address = remote->address;
    }
  }
  for (Assignment& assignment : assignments) assignment.world_size = ranks;
  return assignments;
}

}  // namespace accel::rendezvous
