#include "contract/schedulers.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "base/os/process.hpp"

namespace accel::contract {
namespace {

/// Returns the number at the start of `text`, if there is one and it is a plausible count.
std::optional<int> count_at(std::string_view text) {
  constexpr int kMaxCount = 1 << 24;
  int count = -1;
  std::from_chars(text.data(), text.data() + text.size(), count);
  return count >= 0 && count <= kMaxCount ? std::optional(count) : std::nullopt;
}

/// Returns the first name of a Slurm node list: "gpu07" for "gpu[07-09,12],cpu3".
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

/// Returns the task count of node number `node` from a Slurm list such as "2(x3),1", which means 2,
/// 2, 2, 1.
std::optional<int> tasks_on(int node, std::string_view list) {
  while (!list.empty()) {
    const std::string_view run = list.substr(0, list.find(','));
    const std::size_t times = run.find('x');
    node -= times == run.npos ? 1 : count_at(run.substr(times + 1)).value_or(1);
    if (node < 0) return count_at(run);
    list.remove_prefix(std::min(run.size() + 1, list.size()));
  }
  return std::nullopt;
}

}  // namespace

std::optional<SlurmStep> read_slurm_step(const Variables& variables) {
  const auto text = [&](const char* name) { return lookup(variables, name).value_or(""); };
  const auto count = [&](const char* name) { return count_at(text(name)); };

  // SLURM_PROCID does not prove that this is a step, because a batch script has it too. salloc's
  // shell is a step, but has a huge step id.
  const int tasks = count("SLURM_STEP_NUM_TASKS").value_or(0);
  if (tasks < 1 || (!text("SLURM_STEP_ID").empty() && !count("SLURM_STEP_ID"))) return std::nullopt;
  // Under `srun --pty` only the first task has a terminal, so a command typed there runs once and
  // is not a task of the step.
  if (!text("SLURM_PTY_PORT").empty() && count("SLURM_TASK_PID") != getpid()) return std::nullopt;

  SlurmStep step{.task = count("SLURM_PROCID").value_or(0),
                 .tasks = tasks,
                 .nodes = std::max(1, count("SLURM_STEP_NUM_NODES").value_or(1)),
                 .first_node = first_node(text("SLURM_STEP_NODELIST"))};
  const int even_share = (tasks + step.nodes - 1) / step.nodes;
  step.node = count("SLURM_NODEID").value_or(step.task / even_share);
  step.local_tasks =
      std::max(1, tasks_on(step.node, text("SLURM_STEP_TASKS_PER_NODE")).value_or(even_share));
  step.local_task = count("SLURM_LOCALID").value_or(step.task % step.local_tasks);
  const std::int64_t asked =
      std::int64_t{step.local_tasks} * count("SLURM_CPUS_PER_TASK").value_or(0);
  step.local_cores = asked > 0 ? static_cast<int>(std::min<std::int64_t>(asked, INT32_MAX))
                               : count("SLURM_CPUS_ON_NODE").value_or(0);
  if (!text("SLURM_JOB_ID").empty() && !text("SLURM_STEP_ID").empty())
    step.name = "slurm-" + text("SLURM_JOB_ID") + "." + text("SLURM_STEP_ID");
  return step;
}

int port_for(std::string_view job) {
  std::uint32_t hash = 0;
  for (const unsigned char letter : job) hash = hash * 131 + letter;
  return static_cast<int>(20000 + hash % 9000);
}

}  // namespace accel::contract
