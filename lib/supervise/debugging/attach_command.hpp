// Words the command with which the user reaches a rank's prompt.
#pragma once

#include <string>

namespace accel::supervise {

struct RankAddress {
  std::string job_id;
  int rank = 0;
  std::string host;       ///< Empty if the command is to be run on this machine.
  std::string slurm_job;  ///< Slurm's id of the job, if it runs under Slurm.
};

/// Returns `accel debug` with its arguments, behind srun or ssh if the rank is on another machine.
std::string attach_command(const RankAddress& address);

}  // namespace accel::supervise
