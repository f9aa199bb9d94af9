#include "command_line/refusals.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/format.h>

#include "base/os/error.hpp"

namespace accel {
namespace {

/// If `name` is another launcher's flag, returns whose flag it is and what to use instead.
/// Otherwise returns an empty text. accel does not simply accept DeepSpeed's flags, because
/// DeepSpeed's launcher also passes --local_rank to the script, and the script may rely on that.
std::string_view advice_on_foreign_flag(std::string_view name) {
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

/// Returns "did you mean ...?" with the candidate that `word` is a typo of, or else the only one
/// that extends `word`, as --config_file extends --config. Otherwise returns "see '<help>'".
std::string did_you_mean(std::string_view word, const text::Strings& candidates,
                         std::string_view help) {
  auto nearest = text::nearest(word, candidates);
  const auto continues_word = [&](const std::string& name) {
    return name.starts_with(fmt::format("{}_", word));
  };
  if (!nearest && std::ranges::count_if(candidates, continues_word) == 1)
    nearest = *std::ranges::find_if(candidates, continues_word);
  return nearest ? fmt::format("did you mean '{}'?", *nearest) : fmt::format("see '{}'", help);
}

}  // namespace

void refuse_command(const std::string& typed, const Subcommand* parent) {
  text::Strings names;
  for (const Subcommand& command : subcommands()) {
    if (&command != parent) names.emplace_back(command.name);
  }
  if (typed == "run") throw Error("unknown command 'run'; did you mean 'launch'?");
  const bool meant_launch = typed.ends_with(".py") || typed.starts_with("--n");
  const std::string rest = parent ? typed.substr(parent->name.size() + 1) : typed;
  throw Error(fmt::format("unknown command '{}'; {}", typed,
                          meant_launch ? "did you mean 'accel launch " + rest + "'?"
                                       : did_you_mean(typed, names, "accel --help")) +
              text::lookalike_in(typed));
}

void refuse_flag(const Subcommand& command, const FlagUse& use) {
  if (const std::string_view advice = advice_on_foreign_flag(use.name); !advice.empty())
    throw Error(fmt::format("{} is {}", use.typed, advice));
  if (const std::string oddity = text::lookalike_in(use.typed); !oddity.empty())
    throw Error(fmt::format("unknown flag '{}'{}", text::escaped(use.typed), oddity));
  text::Strings names;
  for (const Flag& flag : flags_of(command))
    std::ranges::transform(flag.names, std::back_inserter(names), dashed);
  const std::string help =
      fmt::format("accel {} --help{}", command.name, command.takes_settings ? "-all" : "");
  throw Error(fmt::format("unknown flag '{}'; {}", text::escaped(use.typed),
                          did_you_mean("--" + use.name, names, help)));
}

}  // namespace accel
