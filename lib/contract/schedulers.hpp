// The variables by which other launchers tell a task its place. accel reads them when it is such a
// task, and so does a worker that was started without accel.
#pragma once

#include <array>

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
/// A batch script has SLURM_PROCID too, but only a job step has SLURM_STEP_NUM_TASKS.
inline constexpr TaskVariables kSlurm{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "",
                                      "SLURM_STEP_NUM_NODES"};

/// From the innermost launcher out: mpirun starts its daemons as a Slurm step, for one.
inline constexpr std::array kLaunchers{kTorchrun, kOpenMpi, kMvapich, kHydra, kSlurm};

}  // namespace accel::contract
