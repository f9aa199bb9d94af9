#include "config/scheduler.hpp"

#include <array>

#include <fmt/format.h>

#include "base/text.hpp"
#include "contract/schedulers.hpp"

namespace accel::config {
namespace {

std::optional<int> to_count(std::string_view word) {
  constexpr int kMaxCount = 1 << 30;
  const auto number = text::to_integer(word);
  if (!number || *number < 0 || *number > kMaxCount) return std::nullopt;
  return static_cast<int>(*number);
}

std::optional<int> count_in(const Environment& environment, std::string_view name) {
  return to_count(lookup(environment, name).value_or(""));
}

/// Fills in the settings for `task.count` launchers on `machines` machines, where this launcher
/// runs on machine number `machine`. The rendezvous is at `address`, unless the job's script
/// exported MASTER_ADDR.
void lay_out(Scheduler& scheduler, const Environment& environment, const Task& task, int machines,
             int machine, const std::string& address, const std::string& job) {
  scheduler.decide("num_machines", std::to_string(machines));
  scheduler.decide("machine_rank", std::to_string(machine));
  scheduler.decide("main_process_ip", machines == 1
                                          ? "127.0.0.1"
                                          : lookup(environment, "MASTER_ADDR").value_or(address));
  scheduler.decide("main_process_port",
                   lookup(environment, "MASTER_PORT")
                       .value_or(job.empty() ? "" : std::to_string(contract::port_for(job))));
  scheduler.decide("rdzv_id", job);
  if (task.count > machines) {
    scheduler.decide("nproc_per_node", "1");
    scheduler.task = task;
  }
}

std::optional<Scheduler> find_slurm(const Environment& environment) {
  if (!lookup(environment, "SLURM_JOB_ID")) return std::nullopt;
  Scheduler slurm{.name = "Slurm"};
  const auto step = contract::read_slurm_step(environment);
  if (!step || step->tasks < 2 || step->name.empty()) return slurm;
  const Task task{step->task, step->tasks, step->local_task, step->local_tasks, step->local_cores};
  lay_out(slurm, environment, task, step->nodes, step->node, step->first_node, step->name);
  return slurm;
}

/// Returns the address of the machine that runs Open MPI's mpirun. Empty under other MPIs, which do
/// not give their tasks that address.
std::string mpirun_address(const Environment& environment) {
  // Take the first address from Open MPI 4's list, as in "1234.0;tcp://10.0.0.1,172.17.0.1:40123".
  constexpr std::string_view kScheme = "tcp://";
  const std::string uri = lookup(environment, "OMPI_MCA_orte_hnp_uri").value_or("");
  if (const std::size_t scheme = uri.find(kScheme); scheme != uri.npos) {
    const std::string addresses = uri.substr(scheme + kScheme.size());
    return addresses.substr(0, addresses.find_first_of(",:"));
  }
  // Take the host from Open MPI 5's job name, which holds mpirun's host and pid, as in
  // "prterun-node-a-1234@1".
  constexpr std::string_view kTool = "prterun-";
  const std::string job = lookup(environment, "PMIX_NAMESPACE").value_or("");
  return job.starts_with(kTool) ? job.substr(kTool.size(), job.rfind('-') - kTool.size()) : "";
}

std::optional<Scheduler> find_mpi(const Environment& environment) {
  for (const auto& names : {contract::kOpenMpi, contract::kMvapich, contract::kHydra}) {
    const auto field = [&](const char* name) { return count_in(environment, name).value_or(-1); };
    const Task task{field(names.rank), field(names.size), field(names.local_rank),
                    field(names.local_size)};
    if (task.index < 0 || task.count < 1 || task.local_index < 0 || task.local_count < 1) continue;

    Scheduler mpi{.name = "MPI", .is_mpi = true, .mpirun_address = mpirun_address(environment)};
    if (task.count == 1) return mpi;
    // MPI does not number its machines. The count and the rank computed here are right if all
    // machines have the same number of tasks; the launchers learn the true values at the
    // rendezvous.
    const int machines = count_in(environment, names.machines)
                             .value_or((task.count + task.local_count - 1) / task.local_count);
    const auto job = lookup(environment, "PMIX_NAMESPACE");
    lay_out(mpi, environment, task, machines, std::min(task.index / task.local_count, machines - 1),
            "", job ? "mpi-" + *job : "");
    return mpi;
  }
  return std::nullopt;
}

/// Reads the PET_* variables, through which Kubeflow passes torchrun's flags.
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
  // Search the environment directly: Kubeflow turns PET_STANDALONE on by setting it to the empty
  // string, which `lookup` would treat as unset.
  if (const auto found = environment.find("PET_STANDALONE");
      found != environment.end() && found->second != "0") {
    kubeflow.decide("standalone", "true");
  }
  return kubeflow.layout.entries().empty() ? std::nullopt : std::optional(kubeflow);
}

}  // namespace

std::optional<Scheduler> find_scheduler(const Environment& environment) {
  // Try MPI before Slurm: inside an allocation mpirun starts its daemons as a Slurm step, and its
  // tasks inherit the variables of that step.
  if (auto mpi = find_mpi(environment)) return mpi;
  if (auto kubeflow = find_kubeflow(environment)) return kubeflow;
  return find_slurm(environment);
}

}  // namespace accel::config
