#include <fmt/format.h>

#include <accel/contract.hpp>

#include "plan/plan.hpp"

namespace accel::plan {
namespace {

Environment identity_of(const JobSpec& job, const Membership& membership, const RankPlan& rank) {
  Environment variables = contract::to_variables({
      .rank = rank.rank,
      .world_size = membership.world_size,
      .local_rank = job.virtual_local_rank ? 0 : rank.local_rank,
      .local_world_size = membership.local_world_size,
      .machine_rank = membership.machine_rank,
      .machines = membership.machines,
      .master_addr = membership.master_addr,
      .master_port = membership.master_port,
      .role = job.role,
      .run_id = membership.run_id,
      .attempt = membership.attempt,
      .max_restarts = job.supervision.max_restarts,
  });
  if (membership.master_port == 0) variables["MASTER_PORT"] = kAuto;
  if (!job.distributed) {
    // A plain run has no identity, but one that restarts may want to know its attempt.
    std::erase_if(variables, [&](const auto& variable) {
      return job.supervision.max_restarts == 0 || !text::contains(variable.first, "RESTART");
    });
  }
  return variables;
}

std::string prefix_of(const JobSpec& job, const RankPlan& rank) {
  const Environment macros{{"rank", std::to_string(rank.rank)},
                           {"local_rank", std::to_string(rank.local_rank)},
                           {"role_name", job.role},
                           {"hostname", job.host_name}};
  std::string prefix = job.output.prefix_template;
  for (const auto& [name, value] : macros) {
    prefix =
        text::replace_all(text::replace_all(prefix, "${" + name + "}", value), "$" + name, value);
  }
  return prefix;
}

}  // namespace

std::string Mailboxes::error_file(int slot) const {
  if (error_folder.empty() || error_folder == kAuto) return error_folder;
  return fmt::format("{}/error-{}.json", error_folder, slot);
}

LaunchPlan assign(const JobSpec& job, const Membership& membership, const Environment& inherited,
                  const Mailboxes& mailboxes) {
  LaunchPlan plan;
  const auto identity_variables = contract::identity_variables();
  plan.unset.assign(identity_variables.begin(), identity_variables.end());
  plan.unset.insert(plan.unset.end(), {contract::kUseAgentStore, contract::kErrorFile});

  Environment shared = job.variables;
  for (const char* name : {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"}) {
    if (membership.interface.empty() || lookup(inherited, name)) continue;
    shared.emplace(name, membership.interface);
  }
  shared[contract::kBoard] = mailboxes.board;
  shared.erase(contract::kUseAgentStore);

  const bool on_accelerator = job.devices.kind == DeviceKind::accelerator;
  for (int slot = 0; slot < job.local_ranks; ++slot) {
    RankPlan& rank = plan.ranks.emplace_back();
    rank.rank = membership.first_rank + slot;
    rank.local_rank = membership.first_local_rank + slot;
    rank.device = job.devices.label + (on_accelerator ? " " + job.devices.of(rank.local_rank) : "");
    rank.argv = job.argv;
    rank.prefix = prefix_of(job, rank);
    if (!job.cpus.empty()) rank.cpus = job.cpus[slot];

    rank.variables = identity_of(job, membership, rank);
    rank.variables[contract::kSlot] = std::to_string(slot);
    if (!mailboxes.error_folder.empty())
      rank.variables[contract::kErrorFile] = mailboxes.error_file(slot);
    if (job.virtual_local_rank && on_accelerator) {
      rank.variables[job.devices.variable] = job.devices.of(rank.local_rank);
    }
    rank.variables.insert(shared.begin(), shared.end());
  }
  return plan;
}

}  // namespace accel::plan
