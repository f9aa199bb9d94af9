#include <algorithm>

#include <fmt/format.h>

#include <accel/contract.hpp>

#include "contract/facts.hpp"
#include "plan/plan.hpp"

namespace accel::plan {
namespace {

Environment identity_of(const JobSpec& job, const Membership& membership, const RankPlan& rank) {
  const std::string& run_id = job.options.machines.run_id;
  Environment variables = contract::to_variables({
      .rank = rank.rank,
      .world_size = membership.world_size,
      .local_rank = job.virtual_local_rank ? 0 : rank.local_rank,
      .local_world_size = membership.local_world_size,
      .machine_rank = membership.machine_rank,
      .machines = membership.machines,
      .master_addr = membership.master_addr,
      .master_port = membership.master_port,
      .role = job.options.ranks.role,
      .run_id = run_id.empty() ? "none" : run_id,
      .attempt = membership.restarts,
      .max_restarts = job.options.supervision.max_restarts,
  });
  if (membership.master_port == 0) variables["MASTER_PORT"] = kAuto;
  if (!job.distributed) {
    // A plain run has no identity, but one that restarts may want to know its attempt.
    std::erase_if(variables, [&](const auto& variable) {
      return job.options.supervision.max_restarts == 0 ||
             !text::contains(variable.first, "RESTART");
    });
  }
  return variables;
}

std::string prefix_of(const JobSpec& job, const RankPlan& rank) {
  const Environment macros{{"rank", std::to_string(rank.rank)},
                           {"local_rank", std::to_string(rank.local_rank)},
                           {"role_name", job.options.ranks.role},
                           {"hostname", job.host_name}};
  std::string prefix = job.options.output.prefix_template;
  for (const auto& [name, value] : macros) {
    prefix =
        text::replace_all(text::replace_all(prefix, "${" + name + "}", value), "$" + name, value);
  }
  return prefix;
}

Route route_of(const config::OutputOptions& output, int local_rank, int stream) {
  const auto chosen = [&](const config::OutputOptions::Streams& streams) {
    auto found = streams.find(local_rank);
    if (found == streams.end()) found = streams.find(output.kEveryRank);
    return found != streams.end() && (found->second & stream) != 0;
  };
  const bool teed = chosen(output.tee);
  const bool redirected = chosen(output.redirects);
  const bool wanted =
      output.shown_ranks.empty() || std::ranges::count(output.shown_ranks, local_rank) > 0;
  return {.show = wanted && (teed || !redirected),
          .log = teed || redirected || !output.log_dir.empty(),
          .prefix = teed || output.prefix_all};
}

}  // namespace

std::vector<RankPlan> assign(const JobSpec& job, const Membership& membership,
                             const Environment& inherited, const Channels& channels) {
  const config::OutputOptions& output = job.options.output;
  Environment shared = job.variables;
  for (const char* name : {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"}) {
    if (membership.interface.empty() || lookup(inherited, name)) continue;
    shared.emplace(name, membership.interface);
  }
  shared[contract::kBoard] = channels.board;
  shared.erase(contract::kUseAgentStore);
  if (!job.observer_folder.empty()) {
    const auto own = shared.find("PYTHONPATH");
    const std::string rest =
        own != shared.end() ? own->second : lookup(inherited, "PYTHONPATH").value_or("");
    shared["PYTHONPATH"] = job.observer_folder + (rest.empty() ? "" : ":" + rest);
    shared[contract::kObserver] = channels.observer;
  }

  const bool on_accelerator = job.devices.kind == DeviceKind::accelerator;
  std::vector<RankPlan> ranks;
  for (int slot = 0; slot < job.local_ranks; ++slot) {
    RankPlan& rank = ranks.emplace_back();
    rank.rank = membership.first_rank + slot;
    rank.local_rank = membership.first_local_rank + slot;
    rank.device = job.devices.label + (on_accelerator ? " " + job.devices.of(rank.local_rank) : "");
    rank.argv = job.argv;
    rank.prefix = prefix_of(job, rank);
    rank.out = route_of(output, rank.local_rank, output.kStdout);
    rank.err = route_of(output, rank.local_rank, output.kStderr);
    if (!job.cpus.empty()) rank.cpus = job.cpus[slot];

    rank.variables = identity_of(job, membership, rank);
    rank.variables[contract::kSlot] = std::to_string(slot);
    if (job.distributed && !job.observer_folder.empty()) {
      rank.variables[contract::kStorePort] = rank.variables["MASTER_PORT"];
    }
    if (const std::string& folder = channels.error_folder; !folder.empty()) {
      rank.variables[contract::kErrorFile] =
          folder == kAuto ? folder : fmt::format("{}/error-{}.json", folder, slot);
    }
    if (job.virtual_local_rank && on_accelerator) {
      rank.variables[job.devices.variable] = job.devices.of(rank.local_rank);
    }
    rank.variables.insert(shared.begin(), shared.end());
  }
  return ranks;
}

Environment environment_of(const RankPlan& rank, Environment inherited) {
  for (const std::string_view name : contract::identity_variables())
    inherited.erase(std::string(name));
  for (const char* name : {contract::kUseAgentStore, contract::kErrorFile, contract::kObserver,
                           contract::kStorePort}) {
    inherited.erase(name);
  }
  for (const auto& [name, value] : rank.variables) inherited[name] = value;
  return inherited;
}

bool keeps_logs(const JobSpec& job) {
  const config::OutputOptions& output = job.options.output;
  for (int slot = 0; slot < job.local_ranks; ++slot) {
    const int local_rank = job.cluster.first_local_rank + slot;
    if (route_of(output, local_rank, output.kStdout | output.kStderr).log) return true;
  }
  return !output.stdout_filters.empty() || !output.stderr_filters.empty();
}

}  // namespace accel::plan
