// Plans which launchers to start on other hosts, with what command and with which share of the job.
#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <span>

#include <fmt/format.h>

#include "base/network.hpp"
#include "plan/hosts.hpp"
#include "plan/planner.hpp"

namespace accel::plan {
namespace {

using config::HostOptions;

constexpr auto kForwardedNames = std::to_array<std::string_view>(
    {"PATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "LANG", "LC_ALL", "CUDA_HOME",
     "CUDA_DEVICE_ORDER", "CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_LAUNCH_BLOCKING",
     "CUBLAS_WORKSPACE_CONFIG", "HF_HOME", "HF_HUB_OFFLINE", "USE_TORCH_XLA", "PJRT_DEVICE",
     "TPU_SKIP_MDS_QUERY"});
constexpr auto kForwardedPrefixes =
    std::to_array<std::string_view>({"PYTHON", "TORCH_", "PYTORCH_", "NCCL_", "GLOO_", "UCX_",
                                     "FI_", "OMP_", "MKL_", "ACCEL_", "ACCELERATE_"});

/// Returns the variables that are forwarded to other hosts: the well-known names above, and the
/// names in `asked`.
Environment forwarded_variables(Environment variables, const text::Strings& asked) {
  std::erase_if(variables, [&](const auto& variable) {
    const std::string& name = variable.first;
    return std::ranges::count(asked, name) == 0 && std::ranges::count(kForwardedNames, name) == 0 &&
           std::ranges::none_of(kForwardedPrefixes,
                                [&](std::string_view prefix) { return name.starts_with(prefix); });
  });
  return variables;
}

/// Shortens each host's list of devices (slots) if the options ask for fewer ranks than the hosts
/// have devices.
void fit_slots(HostList& hosts, const config::RankOptions& ranks) {
  if (std::ranges::any_of(hosts, [](const HostEntry& host) { return host.slots.empty(); })) return;
  const bool total = !ranks.per_machine.given;
  const config::Cited<int>& count = total ? ranks.total : ranks.per_machine;
  if (count.value == 0 || (total && count.value == count_slots(hosts))) return;
  const std::size_t each = total ? count.value / hosts.size() : count.value;
  const bool fits =
      std::ranges::all_of(hosts, [&](const HostEntry& host) { return each <= host.slots.size(); });
  if (!fits || (total && count.value % hosts.size() != 0)) {
    throw Error(fmt::format("{} does not fit the {} of {}; leave it out to use every slot",
                            count.citation, text::count(count_slots(hosts), "slot"),
                            text::count(std::ssize(hosts), "host")));
  }
  for (HostEntry& host : hosts) host.slots.resize(each);
}

void warn_of_overruled_counts(const HostList& hosts, const config::RankOptions& ranks,
                              text::Strings& warnings) {
  const auto mention = [&](const config::Cited<int>& count, bool holds) {
    if (count.given && !holds)
      warnings.push_back(count.citation +
                         " is ignored, because the hosts' slots set the number of ranks");
  };
  mention(ranks.per_machine, std::ranges::all_of(hosts, [&](const HostEntry& host) {
            return host.slots.empty() || std::ssize(host.slots) == ranks.per_machine.value;
          }));
  mention(ranks.total, count_slots(hosts) == 0 || count_slots(hosts) == ranks.total.value);
}

text::Strings ssh_command(const HostEntry& target, const Options& options, const host::Host& host) {
  if (target.name == "localhost" || target.name == host.name) {
    return {host.accel, std::string(kRemoteArgument)};
  }
  // The remote command runs accel from the same path as on this machine, or else from the host's
  // PATH. It is wrapped in `sh -c` so that it works under any login shell.
  const std::string find_accel = fmt::format(
      R"(for a in "$0" accel; do command -v "$a" >/dev/null && exec "$a" {}; done; exit 127)",
      kRemoteArgument);
  const double third = std::ceil(options.machines.heartbeat_timeout.value / 3);
  return {"ssh",
          "-T",
          "-oBatchMode=yes",
          "-oConnectTimeout=10",
          fmt::format("-oServerAliveInterval={:.0f}", std::clamp(third, 1.0, 3600.0)),
          "-oServerAliveCountMax=3",
          "--",
          target.name,
          fmt::format("exec sh -c {} {}", text::shell_quote(find_accel),
                      text::shell_quote(host.accel))};
}

void through_ssh(Placement& placement, const host::Host& host, text::Strings& warnings) {
  Options& options = placement.shared.options;
  const HostOptions& named = options.hosts;
  const HostList listed = named.kind == HostOptions::Kind::list
                              ? parse_hosts(named.names.value, named.names.citation)
                              : read_hostfile(named.names);
  HostList hosts = filter(listed, named.filter, named.filter_excludes);
  // If DeepSpeed's inclusion or exclusion filter removed anything, what is left decides the number
  // of machines and ranks. Counts from other settings are then ignored, as in accelerate.
  const bool filtered = hosts != listed;
  config::MachineOptions& machines = options.machines;
  const int listed_count = static_cast<int>(hosts.size());
  const bool binding = named.machines_must_fit && !filtered;
  const int max_machines = binding ? std::min(machines.count.value, listed_count) : listed_count;
  const int min_machines = machines.min_machines > 0 ? machines.min_machines
                           : binding                 ? machines.count.value
                                                     : max_machines;
  if (min_machines > listed_count || (named.by_hand && max_machines < listed_count)) {
    throw Error(fmt::format("{} does not fit the {} of {}; leave it out", machines.count.citation,
                            text::count(listed_count, "host"), named.names.citation));
  }
  // Fit the ranks to the first `max_machines` hosts only. The others are spares that wait to
  // replace a failed host, and do not count towards the total number of ranks.
  HostList first(hosts.begin(), hosts.begin() + max_machines);
  if (named.ranks_limit_slots && !filtered) fit_slots(first, options.ranks);
  if (named.ranks_limit_slots) warn_of_overruled_counts(first, options.ranks, warnings);
  if (!std::ranges::equal(first, std::span(hosts).first(max_machines))) {
    for (HostEntry& each : hosts)
      each.slots.resize(std::min(each.slots.size(), first[0].slots.size()));
  }

  machines.count = {max_machines, true, named.names.citation};
  machines.min_machines = min_machines < max_machines ? min_machines : 0;
  machines.c10d |= min_machines < listed_count;
  if (!named.by_hand) machines.fixed_launchers = listed_count;
  if (count_slots(hosts) > 0) options.ranks.total = {};
  if (named.by_hand && options.machines.address.empty()) options.machines.address = hosts[0].host();
  for (const HostEntry& entry : hosts) {
    placement.launchers.push_back({entry, ssh_command(entry, options, host)});
  }
}

/// True if `mpirun` is Open MPI's. The alternative is Hydra (MPICH, Intel MPI and MVAPICH), which
/// spells its options differently.
bool is_open_mpi(const std::string& mpirun) {
  std::error_code error;
  const auto path = std::filesystem::canonical(mpirun, error);
  return error || (!text::contains(path.filename().native(), "hydra") &&
                   is_executable(path.parent_path() / "ompi_info"));
}

/// Plans one mpirun command for the whole job. As in accelerate, each rank is one MPI task.
void through_mpirun(Placement& placement, const host::Host& host, text::Strings& warnings) {
  Options& options = placement.shared.options;
  config::MachineOptions& machines = options.machines;
  if (machines.min_machines > 0)
    throw Error("mpirun cannot run a range of machines; use --hostfile");
  const std::string hostfile = options.hosts.names.value.front();
  if (host.file_kind(hostfile) == host::FileKind::missing) {
    const std::string problem = options.hosts.names.citation + " does not exist";
    if (!options.dry_run) throw Error(problem);
    warnings.push_back(problem);
  }
  int each = options.ranks.per_machine.value;
  int total = options.ranks.total.value;
  if (each > 0) {
    total = machines.count.given ? each * machines.count.value : 0;
  } else if (total % machines.count.value != 0) {
    throw Error(fmt::format("{} cannot be shared evenly by {}", options.ranks.total.citation,
                            machines.count.citation));
  } else if (machines.count.given) {
    each = total / machines.count.value;
  }

  const std::string mpirun =
      find_on_path("mpirun", host.environment)
          .value_or(find_on_path("mpiexec", host.environment).value_or("mpirun"));
  const bool open_mpi = is_open_mpi(mpirun);
  text::Strings argv{mpirun, open_mpi ? "--hostfile" : "-f", hostfile};
  if (total > 0) argv.insert(argv.end(), {"-n", std::to_string(total)});
  if (each > 0) argv.insert(argv.end(), {open_mpi ? "-N" : "-ppn", std::to_string(each)});
  if (open_mpi) {
    // Silence mpirun's own messages with orte_execute_quiet, which is what --quiet used to set.
    // Open MPI 5 dropped that flag, but still accepts the parameter.
    argv.insert(argv.end(),
                {"--mca", "orte_execute_quiet", "1", "--bind-to", "none", "-x", kRemoteVariable});
  }
  argv.insert(argv.end(), {host.accel, std::string(kRemoteArgument)});
  placement.launchers.push_back({{"mpirun", {0}}, argv});

  // Clear the machine and rank counts, because the launchers that mpirun starts read them from
  // MPI's variables. MPI does not give the address at which the launchers find one another, so it
  // defaults to the hostfile's first host.
  machines.count = {1};
  options.ranks.total = {};
  if (machines.address.empty() || is_loopback(machines.address)) {
    const std::string first = first_host_in(hostfile);
    machines.address = first == "localhost" ? "" : first;
  }
}

}  // namespace

Placement place(const Options& options, const host::Host& host, text::Strings& warnings) {
  Placement placement{
      {.options = options,
       .folder = host.working_folder,
       .variables = forwarded_variables(host.environment, options.hosts.variables)}};
  const bool mpi = options.hosts.kind == HostOptions::Kind::mpirun_hostfile;
  if (!options.hosts.by_hand) {
    Options& shared = placement.shared.options;
    shared.machines.via = mpi ? config::Via::mpirun : config::Via::ssh;
    shared.machines.local_address.clear();
    shared.output.stdin_rank.value = config::OutputOptions::kNoRank;
  }
  (mpi ? through_mpirun : through_ssh)(placement, host, warnings);
  placement.shared.options.hosts = {};
  return placement;
}

RemoteJob Placement::job_of(std::size_t launcher) const {
  RemoteJob job = shared;
  Options& options = job.options;
  const std::string cited = options.machines.count.citation;
  options.machines.rank = {static_cast<int>(launcher), options.machines.count.given, cited};
  if (options.machines.c10d && options.machines.fixed_launchers > 0 &&
      options.machines.endpoint.empty() && options.machines.address.empty()) {
    options.machines.hosting = launcher == 0 ? config::Hosting::always : config::Hosting::never;
  }
  const std::vector<int>& slots = launchers[launcher].host.slots;
  if (slots.empty()) return job;

  options.ranks.per_machine = {static_cast<int>(slots.size()), true, cited};
  options.ranks.word.clear();
  options.ranks.always_distributed = true;
  if (slots.back() >= std::ssize(slots)) {
    options.devices.gpu_ids = {{}, true, "the choice of slots in " + cited};
    for (const int slot : slots) options.devices.gpu_ids.value.push_back(std::to_string(slot));
  }
  return job;
}

}  // namespace accel::plan
