// Decides how many ranks run on this machine, and checks that there are enough devices for them.
#include <algorithm>

#include <fmt/format.h>

#include "plan/planner.hpp"

namespace accel::plan {
namespace {

/// True if torchrun's default applies, which is one process rather than one for each GPU.
bool defaults_as_torchrun(const Planner& planner) {
  return planner.options.dialect == config::Dialect::torchrun &&
         planner.engine() == Engine::unspecified;
}

bool is_single(const Planner& planner) {
  return planner.engine() == Engine::single && planner.job.cluster.launchers == 1;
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
    planner.report_missing(
        fmt::format("{} needs a count of devices, and accel found none; give a number",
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
  if (total == 0) return counts_by_devices(planner) ? one_for_each_device(planner.job.devices) : 1;
  if (is_single(planner) && total > 1 && ranks.single_overrules_total) {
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

void check_devices_suffice(Planner& planner) {
  const JobSpec& job = planner.job;
  if (job.devices.kind != DeviceKind::accelerator) return;
  if (!planner.count_failure.empty()) {
    const bool by_default = counts_by_devices(planner);
    if (job.devices.visible && !planner.options.ranks.total.given) return;
    if (!by_default && job.devices.variable != host::nvidia().visible_devices) return;
    return planner.warn(
        fmt::format("cannot count this machine's {}s ({}); starting {} anyway{}", job.devices.label,
                    planner.count_failure, text::count(job.local_ranks, "rank"),
                    by_default ? ". Set the number of ranks with --nproc_per_node" : ""));
  }
  if (!job.devices.visible || planner.options.devices.oversubscribe) return;
  // Check only that this launcher's own ranks have enough devices. If a scheduler starts several
  // launchers on a machine, they share out its devices later, once they have connected.
  const text::Strings& visible = *job.devices.visible;
  if (job.local_ranks <= std::ssize(visible)) return;
  std::string limit;
  if (const auto limit_variable = planner.environment.find(job.devices.variable);
      limit_variable != planner.environment.end()) {
    limit = fmt::format(" ({}={})", limit_variable->first, text::escaped(limit_variable->second));
  }
  if (!planner.options.devices.gpu_ids.value.empty())
    limit = " (" + planner.options.devices.gpu_ids.citation + ")";
  planner.report_missing(fmt::format(
      "{} asked for on this machine, but only {} visible{}; start fewer ranks, pass "
      "--oversubscribe to share GPUs, or pass --cpu",
      text::count(job.local_ranks, "process"), text::count(std::ssize(visible), "GPU"), limit));
}

/// Warns if the job runs a single rank although the user probably expected several.
void warn_of_single_rank(Planner& planner) {
  const JobSpec& job = planner.job;
  const config::RankOptions& ranks = planner.options.ranks;
  if (!job.devices.visible || ranks.total.given || ranks.per_machine.given) return;
  const auto count = std::ssize(*job.devices.visible);
  if (count > 1 && defaults_as_torchrun(planner)) {
    planner.warn(fmt::format(
        "{} of {} {}s stay idle: with a torchrun flag such as --standalone or --master_port, the "
        "default is one rank, as in torchrun. Pass '--nproc_per_node gpu' to use them all",
        count - 1, count, job.devices.label));
  } else if (count == 1 && planner.engine() == Engine::ddp && job.cluster.launchers == 1) {
    planner.warn(fmt::format("{} runs one rank, since only one {} is visible",
                             planner.options.devices.engine.citation, job.devices.label));
  }
}

/// True if this launcher, one of several that a scheduler started on the machine, can also open the
/// GPUs of the others' ranks. A scheduler that puts each in its own cgroup prevents that.
bool can_open_other_tasks_gpus(const Planner& planner, int machines_ranks) {
  const auto allocated =
      text::to_integer(lookup(planner.environment, "SLURM_GPUS_ON_NODE").value_or(""));
  const Devices& devices = planner.job.devices;
  return std::ssize(devices.openable) >= machines_ranks &&
         devices.openable.contains(devices.identities.front()) &&
         allocated.value_or(machines_ranks) >= machines_ranks;
}

/// Decides whether each rank sees only its own GPU and gets LOCAL_RANK=0. Programs use the GPU
/// whose index is LOCAL_RANK, so this is necessary when a rank cannot see that many GPUs. The
/// drawback is that a Python script then treats every rank as the local main process.
void plan_virtual_local_rank(Planner& planner) {
  JobSpec& job = planner.job;
  job.virtual_local_rank = planner.options.devices.virtual_local_rank;
  if (job.virtual_local_rank || !job.devices.visible || job.devices.visible->empty()) return;
  const text::Strings& visible = *job.devices.visible;
  const int machines_ranks = job.cluster.local_world_size.value_or(1) * job.local_ranks;
  constexpr std::string_view kEffect =
      "every rank has LOCAL_RANK=0; ACCEL_LOCAL_RANK holds the true local rank";

  if (job.cluster.local_world_size && std::ssize(visible) < machines_ranks) {
    if (can_open_other_tasks_gpus(planner, machines_ranks)) return;
    job.virtual_local_rank = true;
    const std::string cause =
        fmt::format("this task has {} for the {} on its machine",
                    text::count(std::ssize(visible), "GPU"), text::count(machines_ranks, "rank"));
    if (starts_python(planner.options.program)) {
      planner.report_missing(
          cause +
          ", so every rank would have LOCAL_RANK=0 and act as the local main process. "
          "Give srun --gpus-per-node and --gpu-bind=none, or pass --virtual_local_rank "
          "if the script allows that");
    } else if (!job.cluster.silent) {
      planner.warn(fmt::format("{}, so {}", cause, kEffect));
    }
  } else if (machines_ranks > 1 && visible.size() > 1 && visible.front().starts_with("MIG-")) {
    // Show each rank only its own MIG instance: before NVIDIA's driver 570, CUDA gives a process
    // only the first instance in its list.
    job.virtual_local_rank = true;
    if (!job.cluster.silent)
      planner.warn(fmt::format("each rank sees only its own MIG instance, so {}", kEffect));
  }
}

/// Checks that the ranks which options such as --tee and --local_ranks_filter name exist, and also
/// the rank that is to get standard input.
void check_named_ranks(Planner& planner) {
  const config::OutputOptions& output = planner.options.output;
  const int ranks = planner.job.local_ranks;
  const std::string job = "a job with " + text::count(ranks, "process");
  if (output.stdin_rank.value >= ranks)
    planner.refuse(fmt::format("{} names no rank of {}", output.stdin_rank.citation, job));
  if (!output.shown_ranks.empty() && std::ranges::min(output.shown_ranks) >= ranks)
    planner.warn(fmt::format("local_ranks_filter names no rank of {}, so no output is shown", job));
  const auto check = [&](std::string_view name, const config::OutputOptions::Streams& streams) {
    if (const auto beyond = streams.lower_bound(ranks); beyond != streams.end())
      planner.warn(fmt::format("{} names rank {}, which is not in {}", name, beyond->first, job));
  };
  check("tee", output.tee);
  check("redirects", output.redirects);
}

}  // namespace

bool counts_by_devices(const Planner& planner) {
  const config::RankOptions& ranks = planner.options.ranks;
  if (ranks.per_machine.given) return !ranks.word.empty() && ranks.word != "cpu";
  return ranks.total.value == 0 && !is_single(planner) && !defaults_as_torchrun(planner);
}

void plan_ranks(Planner& planner) {
  JobSpec& job = planner.job;
  // With XLA there is nothing to count: accel starts one process, and torch_xla starts the ranks as
  // its children.
  if (job.devices.kind == DeviceKind::xla) return;

  job.local_ranks = count_local_ranks(planner);
  const auto all = std::int64_t{job.local_ranks} * job.cluster.launchers;
  if (all > config::kMostRanks) {
    throw Error(fmt::format("{} with {} each make {} ranks, and a job can have {} at most",
                            text::count(job.cluster.launchers, "machine"),
                            text::count(job.local_ranks, "rank"), all, config::kMostRanks));
  }
  job.distributed = job.local_ranks > 1 || job.cluster.launchers > 1 ||
                    planner.options.ranks.always_distributed || planner.names_an_engine();
  plan_virtual_local_rank(planner);
  check_devices_suffice(planner);
  warn_of_single_rank(planner);
  if (job.cluster.launchers == 1) check_named_ranks(planner);
}

}  // namespace accel::plan
