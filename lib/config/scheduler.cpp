#include "config/scheduler.hpp"

#include <array>
#include <cstdint>

#include <fmt/format.h>

#include "base/text.hpp"
#include "contract/schedulers.hpp"

namespace accel::config {
namespace {

std::optional<int> to_count(std::string_view word) {
  constexpr int kMost = 1 << 30;
  const auto number = text::to_integer(word);
  if (!number || *number < 0 || *number > kMost) return std::nullopt;
  return static_cast<int>(*number);
}

std::optional<int> count_in(const Environment& environment, std::string_view name) {
  return to_count(lookup(environment, name).value_or(""));
}

/// The same on every machine, seldom the same for two jobs, and below the ephemeral ports.
int port_for(std::string_view job) {
  std::uint32_t hash = 0;
  for (const unsigned char letter : job) hash = hash * 131 + letter;
  return static_cast<int>(20000 + hash % 9000);
}

/// Lays out `task.count` launchers on `machines`, to meet at `address` unless the job's script
/// exported another.
void lay_out(Scheduler& scheduler, const Environment& environment, const Task& task, int machines,
             int machine, const std::string& address, const std::string& job) {
  scheduler.decide("num_machines", std::to_string(machines));
  scheduler.decide("machine_rank", std::to_string(machine));
  scheduler.decide("main_process_ip", machines == 1
                                          ? "127.0.0.1"
                                          : lookup(environment, "MASTER_ADDR").value_or(address));
  scheduler.decide("main_process_port",
                   lookup(environment, "MASTER_PORT")
                       .value_or(job.empty() ? "" : std::to_string(port_for(job))));
  scheduler.decide("rdzv_id", job);
  if (task.count > machines) {
    scheduler.decide("nproc_per_node", "1");
    scheduler.task = task;
  }
}

/// "gpu07" from "gpu[07-09,12],cpu3".
std::string first_node(std::string_view list) {
  std::string name;
  for (std::size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      name += list[at];
      continue;
    }
    name += list.substr(at + 1, list.find_first_of("-,]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return name;
}

/// The entry for `node` in a list such as "2(x3),1".
std::optional<int> tasks_on(int node, std::string_view list) {
  for (const std::string& run : text::split(list, ",")) {
    const text::Strings numbers = text::split(run, "(x)");
    if (numbers.empty()) break;
    node -= numbers.size() > 1 ? to_count(numbers[1]).value_or(1) : 1;
    if (node < 0) return to_count(numbers[0]);
  }
  return std::nullopt;
}

std::optional<Scheduler> find_slurm(const Environment& environment) {
  const auto job = lookup(environment, "SLURM_JOB_ID");
  if (!job) return std::nullopt;
  Scheduler slurm{.name = "Slurm"};

  // A batch script has no step, salloc's shell has one with a huge number, and of `srun --pty`
  // only the first task has anyone typing.
  const auto step = count_in(environment, "SLURM_STEP_ID");
  const int tasks = count_in(environment, contract::kSlurm.size).value_or(1);
  if (!step || tasks < 2 || lookup(environment, "SLURM_PTY_PORT")) return slurm;

  const int node = count_in(environment, "SLURM_NODEID").value_or(0);
  const auto tasks_here =
      tasks_on(node, lookup(environment, "SLURM_STEP_TASKS_PER_NODE").value_or(""));
  const Task task{.index = count_in(environment, contract::kSlurm.rank).value_or(0),
                  .count = tasks,
                  .local_index = count_in(environment, contract::kSlurm.local_rank).value_or(0),
                  .local_count = tasks_here.value_or(1)};
  lay_out(slurm, environment, task, count_in(environment, contract::kSlurm.machines).value_or(1),
          node, first_node(lookup(environment, "SLURM_STEP_NODELIST").value_or("")),
          fmt::format("slurm-{}.{}", *job, *step));
  return slurm;
}

/// "10.0.0.1" from Open MPI's "1234.0;tcp://10.0.0.1,172.17.0.1:40123".
std::string first_address(std::string_view uri) {
  constexpr std::string_view kScheme = "tcp://";
  const std::size_t scheme = uri.find(kScheme);
  if (scheme == std::string_view::npos) return {};
  uri.remove_prefix(scheme + kScheme.size());
  return std::string(uri.substr(0, uri.find_first_of(",:")));
}

std::optional<Scheduler> find_mpi(const Environment& environment) {
  for (const auto& names : {contract::kOpenMpi, contract::kMvapich, contract::kHydra}) {
    const auto field = [&](const char* name) { return count_in(environment, name).value_or(-1); };
    const Task task{field(names.rank), field(names.size), field(names.local_rank),
                    field(names.local_size)};
    if (task.index < 0 || task.count < 1 || task.local_index < 0 || task.local_count < 1) continue;

    Scheduler mpi{
        .name = "MPI",
        .is_mpi = true,
        .mpirun_address = first_address(lookup(environment, "OMPI_MCA_orte_hnp_uri").value_or(""))};
    if (task.count == 1) return mpi;
    // MPI does not number its machines. These are right for an even layout, and the launchers
    // learn the true ones when they meet.
    const int machines = count_in(environment, names.machines)
                             .value_or((task.count + task.local_count - 1) / task.local_count);
    const auto job = lookup(environment, "PMIX_NAMESPACE");
    lay_out(mpi, environment, task, machines, std::min(task.index / task.local_count, machines - 1),
            "", job ? "mpi-" + *job : "");
    return mpi;
  }
  return std::nullopt;
}

/// Kubeflow gives torchrun's flags as variables.
std::optional<Scheduler> find_kubeflow(const Environment& environment) {
  struct Flag {
    const char* variable;
    Key key;
  };
  static constexpr auto kKeys = std::to_array<Flag>({
      {"PET_NNODES", "num_machines"},
      {"PET_NODE_RANK", "machine_rank"},
      {"PET_NPROC_PER_NODE", "nproc_per_node"},
      {"PET_MASTER_ADDR", "main_process_ip"},
      {"PET_MASTER_PORT", "main_process_port"},
      {"PET_RDZV_BACKEND", "rdzv_backend"},
      {"PET_RDZV_ENDPOINT", "rdzv_endpoint"},
      {"PET_RDZV_ID", "rdzv_id"},
      {"PET_RDZV_CONF", "rdzv_conf"},
      {"PET_LOCAL_ADDR", "local_addr"},
      {"PET_MAX_RESTARTS", "max_restarts"},
  });
  Scheduler kubeflow{.name = "Kubeflow", .replaces = true};
  for (const auto& [variable, key] : kKeys) {
    auto value = lookup(environment, variable);
    if (!value) continue;
    if (const auto colon = value->find(':'); key == "num_machines" && colon != value->npos) {
      kubeflow.decide("min_machines", value->substr(0, colon));
      value = value->substr(colon + 1);
    }
    kubeflow.decide(key, *value);
  }
  // Kubeflow sets this one to the empty string.
  if (const auto found = environment.find("PET_STANDALONE");
      found != environment.end() && found->second != "0") {
    kubeflow.decide("standalone", "true");
  }
  return kubeflow.layout.entries().empty() ? std::nullopt : std::optional(kubeflow);
}

}  // namespace

std::optional<Scheduler> find_scheduler(const Environment& environment) {
  // mpirun inside an allocation starts its daemons as a Slurm step, which its tasks inherit.
  if (auto mpi = find_mpi(environment)) return mpi;
  if (auto kubeflow = find_kubeflow(environment)) return kubeflow;
  return find_slurm(environment);
}

}  // namespace accel::config
