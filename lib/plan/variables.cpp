// The variables that all ranks share, most of which tell accelerate's library how to train.
#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <accel/contract.hpp>

#include "plan/planner.hpp"

namespace accel::plan {
namespace {

using config::Group;
using config::Source;

std::string spell(const config::Entry& entry) {
  std::string value = entry.text();
  switch (entry.setting->spelling) {
    case config::Spelling::lower: return text::lower(value);
    case config::Spelling::python: return value == "true" ? "True" : "False";
    default: return value;
  }
}

/// Sets `name` unless the user's environment has.
void suggest(Planner& planner, const char* name, std::string value) {
  if (!planner.inherits(name)) planner.job.variables[name] = std::move(value);
}

void export_setting(Planner& planner, const config::Setting& setting) {
  const config::Entry entry = planner.config.get(setting);
  if (setting.variable.empty() || entry.items.empty()) return;
  // torchrun knows none of these, so its users set them themselves.
  const bool theirs = entry.origin.source == Source::built_in &&
                      planner.config.dialect == config::Dialect::torchrun &&
                      planner.inherits(setting.variable);
  if (!theirs) planner.job.variables[std::string(setting.variable)] = spell(entry);
}

/// Exports a group if it is `active`; otherwise tells whoever gave its flags what it `needs`.
bool export_group(Planner& planner, Group group, bool active, std::string_view needs) {
  if (active) {
    for (const config::Setting& setting : config::settings()) {
      if (setting.group == group) export_setting(planner, setting);
    }
    return true;
  }
  for (const config::Entry& entry : planner.config.entries()) {
    if (entry.setting->group != group || entry.origin.source != Source::flag) continue;
    if (entry.setting->key == "gradient_accumulation_steps") {
      export_setting(planner, *entry.setting);  // Accelerator reads it under every engine.
    } else if (!entry.setting->variable.empty() || group != Group::deepspeed) {
      planner.warn(fmt::format("{} has no effect without {}", entry.origin.where, needs));
    }
  }
  return false;
}

bool file_has_block(const config::Config& config, Group group) {
  return std::ranges::any_of(config.entries(), [&](const config::Entry& entry) {
    return entry.setting->group == group && entry.origin.source == Source::file;
  });
}

void export_deepspeed(Planner& planner) {
  const config::Config& config = planner.config;
  Environment& variables = planner.job.variables;
  variables["ACCELERATE_USE_DEEPSPEED"] = "true";
  const auto search_path = lookup(planner.host.environment, "PYTHONPATH");
  variables["PYTHONPATH"] = (search_path ? *search_path + ":" : "") + planner.host.working_folder;

  // Workers check this list against DeepSpeed's own file, and each would raise on a clash.
  constexpr auto kOwnedByJson = std::to_array<std::string_view>(
      {"gradient_accumulation_steps", "gradient_clipping", "zero_stage", "offload_optimizer_device",
       "offload_param_device", "offload_param_nvme_path", "offload_optimizer_nvme_path",
       "zero3_save_16bit_model", "mixed_precision"});
  const std::string json = config.text("deepspeed_config_file");
  const bool has_json = !json.empty() && json != "none";
  text::Strings fields;
  text::Strings clashes;
  const auto list = [&](const config::Entry& entry) {
    const std::string key(entry.setting->key);
    if (std::ranges::count(fields, key) > 0) return;
    fields.push_back(key);
    if (has_json && std::ranges::count(kOwnedByJson, key) > 0) {
      clashes.push_back(fmt::format("{} ({})", key, entry.origin.where));
    }
  };
  for (const config::Entry& entry : config.entries()) {
    if (entry.setting->group == Group::deepspeed && entry.origin.source == Source::file)
      list(entry);
  }
  if (config.source("mixed_precision") == Source::file &&
      !(has_json && config.text("mixed_precision") == "no")) {
    list(config.get("mixed_precision"));
  }
  variables["ACCELERATE_CONFIG_DS_FIELDS"] = text::join(fields, ",");

  if (!clashes.empty()) {
    planner.refuse(fmt::format("{} conflicts with {}; set {} in DeepSpeed's file only",
                               config.cite("deepspeed_config_file"), text::join(clashes, ", "),
                               clashes.size() == 1 ? "it" : "them"));
  }
  if (has_json && planner.host.file_kind(json) == host::FileKind::missing) {
    planner.lack(fmt::format("{} does not exist; a relative path starts from {}",
                             config.cite("deepspeed_config_file"), planner.host.working_folder));
  }
}

void export_engines(Planner& planner) {
  const config::Config& config = planner.config;
  Environment& variables = planner.job.variables;
  const bool deepspeed = planner.type == "DEEPSPEED";

  export_group(planner, Group::dynamo, !deepspeed || config.text("dynamo_backend") != "NO",
               "--dynamo_backend");
  if (export_group(planner, Group::deepspeed, deepspeed, "--use_deepspeed")) {
    export_deepspeed(planner);
  }
  if (export_group(planner, Group::fsdp, planner.type == "FSDP", "--use_fsdp")) {
    variables["ACCELERATE_USE_FSDP"] = "true";
    if (config.is_on("fsdp_cpu_ram_efficient_loading") &&
        !config.is_on("fsdp_sync_module_states")) {
      planner.warn(fmt::format("{} needs fsdp_sync_module_states, which workers will turn on",
                               config.cite("fsdp_cpu_ram_efficient_loading")));
    }
  }
  if (export_group(planner, Group::megatron, planner.type == "MEGATRON_LM", "--use_megatron_lm")) {
    variables["ACCELERATE_USE_MEGATRON_LM"] = "true";
  }
  if (export_group(planner, Group::fp8, config.text("mixed_precision") == "fp8",
                   "--mixed_precision fp8")) {
    const text::Strings keep = config.list("fp8_override_linear_precision");
    for (std::size_t i = 0; const char* pass : {"FPROP", "DGRAD", "WGRAD"}) {
      variables[fmt::format("ACCELERATE_FP8_OVERRIDE_{}", pass)] =
          keep[i++] == "true" ? "True" : "False";
    }
  }
  const bool parallel = config.given("use_parallelism_config")
                            ? config.is_on("use_parallelism_config")
                            : file_has_block(config, Group::parallelism);
  if (export_group(planner, Group::parallelism,
                   parallel && planner.job.distributed && !asks_for_cpu(config),
                   parallel ? "a job on several GPUs" : "--use_parallelism_config")) {
    variables["ACCELERATE_USE_PARALLELISM_CONFIG"] = "true";
    if (config.integer("parallelism_config_cp_size") == 1) {
      variables.erase("PARALLELISM_CONFIG_CP_COMM_STRATEGY");
    }
    if (config.integer("parallelism_config_sp_size") == 1) {
      for (const char* name : {"SEQ_LENGTH", "SEQ_LENGTH_IS_VARIABLE", "ATTN_IMPLEMENTATION"}) {
        variables.erase(fmt::format("PARALLELISM_CONFIG_SP_{}", name));
      }
    }
  }
}

/// RTX 40 cards hang in peer-to-peer transfers before driver 550.40.07, and accelerate's library
/// refuses to start on them unless those are off.
bool lacks_peer_to_peer(const host::Accelerators& found) {
  if (!found.gpus || found.gpus->size() < 2) return false;
  std::vector<std::int64_t> driver;
  for (const std::string& part : text::split(found.driver, ".")) {
    driver.push_back(text::to_integer(part).value_or(0));
  }
  return !driver.empty() && driver < std::vector<std::int64_t>{550, 40, 7} &&
         std::ranges::any_of(
             *found.gpus, [](const host::Gpu& gpu) { return text::contains(gpu.name, "RTX 40"); });
}

void export_devices(Planner& planner) {
  const config::Config& config = planner.config;
  JobSpec& job = planner.job;
  const bool on_cpu = job.devices.kind == DeviceKind::cpu;
  const int sharers = job.cluster.local_world_size.value_or(job.local_ranks);

  if (on_cpu && planner.type != "DEEPSPEED" && (job.distributed || asks_for_cpu(config))) {
    job.variables[contract::kUseCpu] = "true";
    suggest(planner, "KMP_BLOCKTIME", "1");
    // With several ranks this would pin all of them to the same cores.
    if (sharers == 1) suggest(planner, "KMP_AFFINITY", "granularity=fine,compact,1,0");
  } else if (!job.distributed && job.devices.kind != DeviceKind::xla) {
    suggest(planner, contract::kUseCpu, "False");
  }
  if (config.given("num_cpu_threads_per_process")) {
    job.variables["OMP_NUM_THREADS"] = config.text("num_cpu_threads_per_process");
  } else if (job.devices.kind != DeviceKind::xla) {
    const bool alone = config.dialect == config::Dialect::torchrun && sharers == 1;
    const int threads = on_cpu || alone ? std::max(1, planner.host.cores / sharers) : 1;
    suggest(planner, "OMP_NUM_THREADS", std::to_string(threads));
  }
  if (job.devices.narrowed)
    job.variables[job.devices.variable] = text::join(*job.devices.visible, ",");

  if (job.devices.kind == DeviceKind::accelerator &&
      lacks_peer_to_peer(planner.host.accelerators) &&
      !(planner.inherits("NCCL_P2P_DISABLE") && planner.inherits("NCCL_IB_DISABLE"))) {
    suggest(planner, "NCCL_P2P_DISABLE", "1");
    suggest(planner, "NCCL_IB_DISABLE", "1");
    planner.warn(fmt::format(
        "peer-to-peer and InfiniBand transfers are off: RTX 40 cards need driver 550.40.07 for "
        "them, and this is {}",
        planner.host.accelerators.driver));
  }
  // Workers that see this bind themselves to their GPU's whole node, which undoes a finer mode.
  if (config.is_on("enable_cpu_affinity") && !config.given("numa_binding")) {
    job.variables["ACCELERATE_CPU_AFFINITY"] = "1";
  }
}

void export_xla(Planner& planner) {
  const config::Config& config = planner.config;
  if (planner.job.devices.kind != DeviceKind::xla) {
    suggest(planner, "USE_TORCH_XLA", "0");
    for (const char* key : {"downcast_bf16", "main_training_function"}) {
      if (config.source(*config::find_setting(key)) != Source::flag) continue;
      planner.warn(fmt::format("--{} has no effect without --tpu", key));
    }
  } else if (config.text("mixed_precision") == "bf16") {
    planner.job.variables[config.is_on("downcast_bf16") ? "XLA_DOWNCAST_BF16" : "XLA_USE_BF16"] =
        "1";
  }
}

void export_users_variables(Planner& planner) {
  for (const Source source : {Source::file, Source::flag}) {
    for (const config::Entry& entry : planner.config.entries()) {
      if (entry.setting->key != "env" || entry.origin.source != source) continue;
      for (const std::string& item : entry.items) {
        const auto equals = item.find('=');
        if (equals != item.npos)
          planner.job.variables[item.substr(0, equals)] = item.substr(equals + 1);
      }
    }
  }
}

}  // namespace

void plan_variables(Planner& planner) {
  export_setting(planner, *config::Key("mixed_precision"));
  if (planner.config.is_on("debug")) planner.job.variables[contract::kDebugMode] = "true";
  export_engines(planner);
  export_devices(planner);
  export_xla(planner);
  // Also for other programs, since a shell script usually ends in Python.
  suggest(planner, "PYTHONUNBUFFERED", "1");
  suggest(planner, "PYTHONFAULTHANDLER", "1");
  if (planner.job.distributed) suggest(planner, "TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  planner.job.variables[contract::kLauncher] = planner.host.accel;
  export_users_variables(planner);
}

}  // namespace accel::plan
