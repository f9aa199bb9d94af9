#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

namespace accel {

/// For a flag of another launcher, without its dashes: whose it is, and what to use. Empty for any
/// other. DeepSpeed's are not taken as they are, since it also gives the script --local_rank.
inline std::string_view advice_on_foreign_flag(std::string_view name) {
  using Advice = std::pair<std::string_view, std::string_view>;
  constexpr auto kCount =
      "DeepSpeed's flag; use --nproc_per_node, and pass the script '--local_rank=${local_rank}' if "
      "it needs that";
  constexpr auto kAdvice = std::to_array<Advice>({
      {"num_gpus", kCount},
      {"num_accelerators", kCount},
      {"H", "DeepSpeed's flag; use --hostfile"},
      {"num_nodes", "DeepSpeed's flag; use --num_machines"},
      {"include",
       "DeepSpeed's flag; use --gpu_ids 0,1 on one machine, or --deepspeed_inclusion_filter with "
       "--hostfile"},
      {"exclude",
       "DeepSpeed's flag; use --gpu_ids on one machine, or --deepspeed_exclusion_filter with "
       "--hostfile"},
      {"launcher",
       "DeepSpeed's flag; accel uses ssh for --hostfile, and MPI for --mpirun_hostfile"},
      {"launcher_args", "DeepSpeed's flag; ssh's options belong in ~/.ssh/config"},
      {"ssh_port", "DeepSpeed's flag; ssh's port belongs in ~/.ssh/config"},
      {"no_ssh", "DeepSpeed's flag; use --deepspeed_multinode_launcher nossh"},
      {"no_ssh_check", "DeepSpeed's flag; leave it out"},
      {"force_multi", "DeepSpeed's flag; leave it out"},
      {"no_local_rank", "DeepSpeed's flag; leave it out, since accel adds no argument"},
      {"bind_cores_to_rank", "DeepSpeed's flag; use --enable_cpu_affinity"},
      {"enable_each_rank_log", "DeepSpeed's flag; use --log_dir"},
      {"fp16", "an older accelerate's flag; use --mixed_precision fp16"},
      {"bf16", "the Trainer's flag; put it after the script, or use --mixed_precision bf16"},
      {"use_env",
       "torch.distributed.launch's flag; leave it out, since ranks always get LOCAL_RANK"},
  });
  const auto* found = std::ranges::find(kAdvice, name, &Advice::first);
  return found == kAdvice.end() ? "" : found->second;
}

}  // namespace accel
