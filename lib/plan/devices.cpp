// Which devices the job uses, and how many ranks run on them.
#include <algorithm>

#include <fmt/format.h>

#include "plan/planner.hpp"

namespace accel::plan {
namespace {

using text::Strings;

/// `gpu_ids` within the set that the environment grants, which it must never leave.
Strings narrow(Planner& planner, const Strings& wanted, const Strings& granted) {
  const auto is_granted = [&](const std::string& id) {
    return std::ranges::count(granted, id) > 0;
  };
  if (std::ranges::all_of(wanted, is_granted)) return wanted;

  const std::string asked = planner.options.devices.gpu_ids.citation;
  const std::string grant = planner.job.devices.variable + "=" + text::join(granted, ",");
  Strings chosen;
  for (const std::string& id : wanted) {
    const auto position = text::to_integer(id);
    if (!position || *position >= std::ssize(granted)) {
      planner.refuse(
          fmt::format("{} is outside {}; choose among those, or unset the variable", asked, grant));
      return granted;
    }
    chosen.push_back(granted[*position]);
  }
  planner.warn(fmt::format("{} counts within {}, so the job uses {}", asked, grant,
                           text::join(chosen, ",")));
  return chosen;
}

void choose_accelerators(Planner& planner, const host::Vendor& vendor) {
  const host::Accelerators& found = planner.host.accelerators;
  const bool counted = &vendor == &host::nvidia() && found.gpus;
  Devices& devices = planner.job.devices;
  devices = {.kind = DeviceKind::accelerator,
             .label = std::string(vendor.label),
             .variable = std::string(vendor.visible_devices),
             .visible = host::granted_devices(vendor, planner.host.environment)};

  const Strings& wanted = planner.options.devices.gpu_ids.value;
  devices.narrowed = !wanted.empty();
  if (devices.narrowed && devices.visible) {
    devices.visible = narrow(planner, wanted, *devices.visible);
  } else if (devices.narrowed) {
    devices.visible = wanted;
    for (const std::string& id : wanted) {
      if (!counted || id.starts_with("MIG-") || host::find_gpu(found, id)) continue;
      planner.lack(fmt::format("{} names GPU {}, but this machine has {}",
                               planner.options.devices.gpu_ids.citation, id,
                               text::count(std::ssize(*found.gpus), "GPU")));
    }
  } else if (counted && !devices.visible) {
    devices.visible.emplace();
    for (const host::Gpu& gpu : *found.gpus) devices.visible->push_back(std::to_string(gpu.index));
  }
}

int one_for_each_device(const Devices& devices) {
  return devices.visible ? std::max<int>(1, devices.visible->size()) : 1;
}

int count_by_word(Planner& planner, const std::string& word) {
  const Devices& devices = planner.job.devices;
  if (word == "cpu" || (word == "auto" && devices.kind == DeviceKind::cpu)) {
    return planner.host.cores;
  }
  if (devices.kind == DeviceKind::cpu) {
    planner.lack(fmt::format("{} needs a count of devices, and accel found none; give a number",
                             planner.options.ranks.per_machine.citation));
  }
  return one_for_each_device(devices);
}

int count_local_ranks(Planner& planner) {
  const config::RankOptions& ranks = planner.options.ranks;
  const int launchers = planner.job.cluster.launchers;
  const int total = ranks.total.value;

  if (ranks.per_machine.given) {
    const int count =
        ranks.word.empty() ? ranks.per_machine.value : count_by_word(planner, ranks.word);
    if (launchers == 1 && ranks.total.given && total != count) {
      planner.refuse(fmt::format("{} and {} differ on one machine; give only one of them",
                                 ranks.total.citation, ranks.per_machine.citation));
    }
    return count;
  }
  const bool single = planner.engine() == Engine::single && launchers == 1;
  if (total == 0) {
    // torchrun starts one process unless it is told otherwise.
    const bool torchrun = planner.options.dialect == config::Dialect::torchrun &&
                          planner.engine() == Engine::unspecified;
    return single || torchrun ? 1 : one_for_each_device(planner.job.devices);
  }
  if (single && total > 1 && ranks.single_overrules_total) {
    planner.warn(fmt::format("{} runs one process, despite {}; pass --num_processes {} to run {}",
                             planner.options.devices.engine.citation, ranks.total.citation, total,
                             total));
    return 1;
  }
  if (total % launchers != 0) {
    planner.refuse(fmt::format(
        "{} does not divide evenly over {} machines; give each machine its own count with "
        "--nproc_per_node",
        ranks.total.citation, launchers));
  }
  return std::max(1, total / launchers);
}

bool names_an_engine(const Planner& planner) {
  return planner.engine() != Engine::unspecified && planner.engine() != Engine::single;
}

void check_devices_suffice(Planner& planner) {
  const JobSpec& job = planner.job;
  const host::Accelerators& found = planner.host.accelerators;
  if (job.devices.kind != DeviceKind::accelerator) return;
  if (!found.gpus || job.devices.variable != host::nvidia().visible_devices ||
      !job.devices.visible) {
    if (job.devices.visible && !planner.options.ranks.total.given) return;
    planner.warn(fmt::format(
        "cannot count this machine's {}s ({}); starting {} unchecked", job.devices.label,
        found.nvml_fault.empty() ? "NVML is not there" : "NVML says: " + found.nvml_fault,
        text::count(job.local_ranks, "rank")));
    return;
  }
  const Strings& visible = *job.devices.visible;
  const int needed = job.virtual_local_rank && visible.size() == 1 && job.cluster.local_world_size
                         ? 1
                         : job.cluster.first_local_rank + job.local_ranks;
  if (needed > std::ssize(visible) && !planner.options.devices.oversubscribe) {
    std::string limit;
    if (planner.host.environment.contains(job.devices.variable)) {
      limit = fmt::format(" ({}={})", job.devices.variable, text::join(visible, ","));
    }
    if (job.devices.narrowed) limit = " (" + planner.options.devices.gpu_ids.citation + ")";
    planner.lack(fmt::format(
        "{} asked for on this machine, but only {} visible{}; lower the count, or pass "
        "--oversubscribe to share GPUs, or --cpu",
        text::count(needed, "process"), text::count(std::ssize(visible), "GPU"), limit));
  }
}

}  // namespace

std::string Devices::of(int local_rank) const {
  if (!visible || visible->empty()) return std::to_string(local_rank);
  return (*visible)[local_rank % visible->size()];
}

void plan_devices(Planner& planner) {
  const config::DeviceOptions& options = planner.options.devices;
  if (planner.engine() == Engine::xla) {
    planner.job.devices = {.kind = DeviceKind::xla, .label = "XLA"};
  } else if (!options.cpu) {
    const host::Vendor* vendor = host::vendor_of(options.distributed_type);
    if (!vendor) vendor = planner.host.accelerators.vendor;
    if (vendor && !names_an_engine(planner)) {
      const auto granted = host::granted_devices(*vendor, planner.host.environment);
      if (granted && granted->empty()) vendor = nullptr;
    }
    if (!vendor && names_an_engine(planner)) vendor = &host::nvidia();
    if (vendor) choose_accelerators(planner, *vendor);
  }
  if (planner.job.devices.kind != DeviceKind::accelerator && !options.gpu_ids.value.empty()) {
    planner.warn(fmt::format("{} has no effect: the job runs on {}", options.gpu_ids.citation,
                             planner.job.devices.label));
  }
}

void plan_ranks(Planner& planner) {
  JobSpec& job = planner.job;
  // torch_xla starts the ranks itself, below the one process that accel starts.
  if (job.devices.kind == DeviceKind::xla) return;

  job.local_ranks = count_local_ranks(planner);
  job.distributed = job.local_ranks > 1 || job.cluster.launchers > 1 ||
                    planner.options.ranks.always_distributed || names_an_engine(planner);

  // A scheduler that binds one GPU to each task has already made every rank's device number 0.
  const bool bound = job.cluster.local_world_size && job.local_ranks == 1 && job.devices.visible &&
                     job.devices.visible->size() == 1;
  job.virtual_local_rank = planner.options.devices.virtual_local_rank || bound;
  check_devices_suffice(planner);

  const config::Cited<int>& reader = planner.options.output.stdin_rank;
  if (job.cluster.launchers == 1 && reader.value >= job.local_ranks) {
    planner.refuse(fmt::format("{} names no rank of a job with {}", reader.citation,
                               text::count(job.local_ranks, "process")));
  }
}

}  // namespace accel::plan
