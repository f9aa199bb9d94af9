// Reads the variables through which torchrun, MPI and Slurm tell a task its place in the job. Both
// accel and a worker that was started without accel use them.
#pragma once

#include <array>
#include <optional>
#include <string>

#include <accel/contract.hpp>

namespace accel::contract {

/// The names of one launcher's variables. A name is empty if the launcher has no such variable.
struct TaskVariables {
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  const char* machines = "";
};

inline constexpr TaskVariables kTorchrun{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
                                         "GROUP_WORLD_SIZE"};
inline constexpr TaskVariables kOpenMpi{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                        "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
                                        "OMPI_MCA_orte_num_nodes"};
inline constexpr TaskVariables kMvapich{"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE",
                                        "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"};
/// The variables of Hydra, the launcher of MPICH and Intel MPI.
inline constexpr TaskVariables kHydra{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"};

/// The launchers in the order in which their variables are tried, from the innermost outwards.
/// Slurm is tried after all of them, because mpirun starts its daemons as a Slurm step.
inline constexpr std::array kLaunchers{kTorchrun, kOpenMpi, kMvapich, kHydra};

/// One task's view of a Slurm job step.
struct SlurmStep {
  int task = 0;
  int tasks = 1;
  int local_task = 0;
  int local_tasks = 1;
  int node = 0;
  int nodes = 1;
  int local_cores = 0;     ///< Cores of all the step's tasks on this node; 0 if Slurm does not say.
  std::string first_node;  ///< The name of the step's first node; empty if Slurm does not say.
  std::string name;        ///< Job and step id, such as "slurm-77.0"; empty if Slurm does not say.
};

/// Returns the Slurm step that started this process. Returns nullopt in a batch script, and for a
/// command typed into the shell of salloc or `srun --pty`.
std::optional<SlurmStep> read_slurm_step(const Variables& variables);

/// Derives a port from a job's name. The port is the same on every machine, rarely the same for two
/// jobs, and below the ephemeral range.
int port_for(std::string_view job);

}  // namespace accel::contract
