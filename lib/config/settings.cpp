#include "config/settings.hpp"

#include <algorithm>
#include <array>

namespace accel::config {

bool Setting::is_list() const {
  return type == Type::list || type == Type::names || type == Type::indices ||
         type == Type::booleans3 || type == Type::variables;
}

std::string_view Setting::block() const { return groups()[static_cast<int>(group)].block; }

std::string Setting::path() const {
  return (block().empty() ? "" : std::string(block()) + ".") + std::string(name_in_file());
}

std::span<const Setting> settings() { return {kTable<>.rows.data(), kTable<>.size}; }

std::span<const Shorthand> shorthands() {
  static constexpr auto kAll = std::to_array<Shorthand>({
      {"cpu", "use_cpu", "true", "Run the ranks on the CPU, over Gloo", true},
      {"multi_gpu", "distributed_type", "MULTI_GPU", "Run one rank for each GPU", true},
      {"tpu", "distributed_type", "XLA", "Run through torch_xla"},
      {"use_deepspeed", "distributed_type", "DEEPSPEED", "Train with DeepSpeed", true},
      {"use_fsdp", "distributed_type", "FSDP", "Train with FSDP", true},
      {"use_megatron_lm", "distributed_type", "MEGATRON_LM", "Train with Megatron-LM"},
      {"no_tpu_cluster", "tpu_use_cluster", "false", "Do not start a TPU pod"},
  });
  return kAll;
}

std::span<const GroupInfo> groups() {
  static constexpr auto kAll = std::to_array<GroupInfo>({
      {Group::command, "Command"},
      {Group::job, "Job"},
      {Group::machines, "Several machines"},
      {Group::supervision, "Supervision"},
      {Group::output, "Output"},
      {Group::dynamo, "torch.compile", "dynamo_config"},
      {Group::deepspeed, "DeepSpeed", "deepspeed_config"},
      {Group::fsdp, "FSDP", "fsdp_config"},
      {Group::megatron, "Megatron-LM", "megatron_lm_config"},
      {Group::fp8, "FP8", "fp8_config"},
      {Group::parallelism, "Parallelism", "parallelism_config"},
      {Group::mpi, "MPI", "mpirun_config"},
      {Group::tpu, "XLA and TPU"},
      {Group::sagemaker, "SageMaker"},
  });
  return kAll;
}

const Setting* find_setting(std::string_view key) {
  const auto found = std::ranges::find(settings(), key, &Setting::key);
  return found == settings().end() ? nullptr : &*found;
}

}  // namespace accel::config
