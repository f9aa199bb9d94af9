#include "config/settings.hpp"

#include <algorithm>
#include <array>

namespace accel::config {

bool Setting::is_list() const {
  return type == Type::list || type == Type::names || type == Type::indices ||
         type == Type::booleans3 || type == Type::variables;
}

std::string_view Setting::block() const { return sections()[static_cast<int>(section)].block; }

std::string Setting::path() const {
  return (block().empty() ? "" : std::string(block()) + ".") + std::string(name_in_file());
}

std::span<const Setting> settings() { return {kTable<>.rows.data(), kTable<>.size}; }

std::span<const Shorthand> shorthands() {
  static constexpr auto kAll = std::to_array<Shorthand>({
      {"cpu", "use_cpu", "true", "Run the ranks on the CPU, over Gloo", true},
      {"multi_gpu", "distributed_type", "MULTI_GPU", "Run one rank for each GPU", true},
      {"tpu", "distributed_type", "XLA",
       "Run the ranks on TPUs or other XLA devices, through torch_xla"},
      {"use_deepspeed", "distributed_type", "DEEPSPEED", "Train with DeepSpeed", true},
      {"use_fsdp", "distributed_type", "FSDP", "Train with FSDP", true},
      {"use_megatron_lm", "distributed_type", "MEGATRON_LM", "Train with Megatron-LM"},
      {"no_tpu_cluster", "tpu_use_cluster", "false",
       "Run on this machine only, even if the config file asks for a TPU pod"},
  });
  return kAll;
}

std::span<const SectionInfo> sections() {
  static constexpr auto kAll = std::to_array<SectionInfo>({
      {Section::command, "Command"},
      {Section::job, "Job"},
      {Section::machines, "Several machines"},
      {Section::supervision, "Supervision"},
      {Section::output, "Output"},
      {Section::dynamo, "torch.compile", "dynamo_config"},
      {Section::deepspeed, "DeepSpeed", "deepspeed_config"},
      {Section::fsdp, "FSDP", "fsdp_config"},
      {Section::megatron, "Megatron-LM", "megatron_lm_config"},
      {Section::fp8, "FP8", "fp8_config"},
      {Section::parallelism, "Parallelism", "parallelism_config"},
      {Section::mpi, "MPI", "mpirun_config"},
      {Section::tpu, "XLA and TPU"},
      {Section::sagemaker, "SageMaker"},
  });
  return kAll;
}

const Setting* find_setting(std::string_view key) {
  const auto found = std::ranges::find(settings(), key, &Setting::key);
  return found == settings().end() ? nullptr : &*found;
}

}  // namespace accel::config
