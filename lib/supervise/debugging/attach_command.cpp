#include "supervise/debugging/attach_command.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace accel::supervise {

std::string attach_command(const RankAddress& address) {
  const auto word = [](const std::string& each) { return text::shell_quote(text::escaped(each)); };
  std::string command = fmt::format("accel debug {} --rank {}", word(address.job_id), address.rank);
  if (address.host.empty()) return command;
  // The name may come from another machine, and must not pass for one of ssh's options.
  const std::string_view guard = address.host.starts_with('-') ? "-- " : "";
  if (address.slurm_job.empty())
    return fmt::format("ssh -t {}{} {}", guard, word(address.host), command);
  return fmt::format("srun --jobid {} --overlap -N1 -n1 -w {} --pty {}", word(address.slurm_job),
                     word(address.host), command);
}

}  // namespace accel::supervise
