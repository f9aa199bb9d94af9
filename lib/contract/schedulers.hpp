// The variables by which other launchers tell a task its place. accel reads them when it is such a
// task, and so does a worker that was started without accel.
#pragma once

#include <array>
#include <optional>
#include <string>

#include <accel/contract.hpp>

namespace accel::contract {

/// A name is empty where the launcher has no such variable.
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
/// MPICH and Intel MPI.
inline constexpr TaskVariables kHydra{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"};

/// From the innermost launcher out. Slurm lies below all: mpirun starts its daemons as a step.
inline constexpr std::array kLaunchers{kTorchrun, kOpenMpi, kMvapich, kHydra};

/// One task's view of a Slurm job step.
struct SlurmStep {
  int task = 0;
  int tasks = 1;
  int local_task = 0;
  int local_tasks = 1;
  int node = 0;
  int nodes = 1;
  int local_cores = 0;     ///< Of all the step's tasks on this node; 0 if Slurm does not say.
  std::string first_node;  ///< Empty if Slurm does not say, as the next.
  std::string name;        ///< "slurm-77.0"
};

/// None in a batch script, and for what is typed into the shell of salloc or `srun --pty`.
std::optional<SlurmStep> read_slurm_step(const Variables& variables);

/// The same on every machine, seldom the same for two jobs, and below the ephemeral ports.
int port_for(std::string_view job);

}  // namespace accel::contract
