// Converts what accel has found out about this machine into the JSON parts of `accel env`.
#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "config/scheduler.hpp"
#include "config/secrets.hpp"
#include "render/env_report.hpp"

namespace accel::render {
namespace {

using Facts = nlohmann::ordered_json;

std::string as_text(const Facts& facts) {
  return facts.dump(2, ' ', false, Facts::error_handler_t::replace);
}

template <typename Value>
Facts or_null(const std::optional<Value>& value) {
  return value ? Facts(*value) : Facts();
}

Facts or_null(const std::string& value) { return value.empty() ? Facts() : Facts(value); }

bool is_relevant(std::string_view name) {
  static const text::Strings kStarts = text::split(
      "ACCEL_ ACCELERATE_ CUDA_ NVIDIA_ NCCL_ GLOO_ TORCH PYTORCH_ PET_ OMP_ MKL_ KMP_ HIP_ ROCR_ "
      "HSA_ RCCL_ ZE_ CCL_ XLA_ PJRT_ TPU_ FSDP_ DS_ DEEPSPEED_ HF_ UCX_ FI_ SLURM_ OMPI_ PMI_ "
      "I_MPI_ PBS_ LSB_ MASTER_ LOCAL_ GROUP_RANK NODE_RANK WORLD_SIZE PYTHONPATH PYTHONHOME "
      "PYTHON_EXEC VIRTUAL_ENV CONDA_PREFIX LD_LIBRARY_PATH LD_PRELOAD MEGATRON_LM_ "
      "PARALLELISM_CONFIG_",
      " ");
  return name == "RANK" || name.ends_with("_VISIBLE_DEVICES") ||
         std::ranges::any_of(kStarts, [&](const auto& start) { return name.starts_with(start); });
}

Facts typed(const config::Setting& setting, const std::string& item) {
  using enum config::Type;
  switch (setting.type) {
    case toggle:
    case boolean:
    case booleans3: return item == "true";
    case integer:
    case indices:
      if (const auto whole = accel::text::to_integer(item)) return *whole;
      return item;
    case number:
      if (const auto real = accel::text::to_number(item)) return *real;
      return item;
    default: return item;
  }
}

Facts value_of(const config::Entry& entry) {
  const text::Strings items = config::masked_items(entry);
  if (!entry.valid) return text::join(items, ",");
  if (!entry.setting->is_list()) return typed(*entry.setting, text::join(items, ","));
  Facts list = Facts::array();
  for (const std::string& item : items) list.push_back(typed(*entry.setting, item));
  return list;
}

Facts masked_lines(text::Strings lines) {
  for (std::string& line : lines) line = config::masked_text(line);
  return lines;
}

}  // namespace

std::string build_facts(const Build& build) {
  return as_text({{"version", build.version},
                  {"build", build.toolchain},
                  {"path", build.path},
                  {"runtime", build.has_runtime},
                  {"libtorch", or_null(build.libtorch)},
                  {"nccl", or_null(build.nccl)}});
}

std::string system_facts(const host::System& system, int usable_cores) {
  Facts limits;
  for (const auto& [name, most] : system.limits)
    limits[name] = most ? Facts(*most) : Facts("unlimited");
  return as_text({{"os", or_null(system.os)},
                  {"kernel", system.kernel},
                  {"libc", or_null(system.libc)},
                  {"cpu", or_null(system.cpu)},
                  {"cores", system.cores},
                  {"usable_cores", usable_cores},
                  {"memory", system.memory},
                  {"memory_limit", or_null(system.memory_limit)},
                  {"shm_size", system.shm ? Facts(system.shm->total) : Facts()},
                  {"shm_free", system.shm ? Facts(system.shm->free) : Facts()},
                  {"limits", limits}});
}

std::string gpu_facts(const host::Accelerators& found) {
  Facts devices = found.gpus ? Facts::array() : Facts();
  for (const host::Gpu& gpu : found.gpus.value_or(std::vector<host::Gpu>())) {
    devices.push_back(
        {{"index", gpu.index},
         {"name", gpu.name},
         {"memory", gpu.memory},
         {"compute_capability",
          gpu.compute_major > 0 ? Facts(fmt::format("{}.{}", gpu.compute_major, gpu.compute_minor))
                                : Facts()},
         {"pci_address", gpu.pci_address}});
  }
  return as_text({{"kind", found.vendor ? Facts(found.vendor->distributed_type) : Facts()},
                  {"driver", or_null(found.driver)},
                  {"cuda", or_null(found.cuda)},
                  {"nvml_fault", or_null(found.nvml_fault)},
                  {"devices", devices},
                  {"passed_over", found.passed_over}});
}

std::string python_facts(const std::string& path, const host::PythonInstall& install) {
  Facts packages{{"torch", nullptr}, {"accelerate", nullptr}, {"torch_xla", nullptr}};
  for (const auto& [name, version] : install.packages) {
    if (packages.contains(name) || name == "deepspeed" || name == "transformers" ||
        name == "accel_launch" || name.starts_with("nvidia_nccl")) {
      packages[name] = version;
    }
  }
  return as_text({{"path", path},
                  {"version", install.version},
                  {"torch_toolkit", or_null(install.torch_toolkit)},
                  {"packages", packages}});
}

std::string scheduler_facts(const host::Host& host) {
  const auto scheduler = config::find_scheduler(host.environment);
  if (!scheduler) return as_text(nullptr);
  Facts layout = Facts::object();
  for (const config::Entry& entry : scheduler->layout.entries()) {
    layout[entry.setting->key] = text::join(config::masked_items(entry), ",");
  }
  return as_text({{"name", scheduler->name}, {"layout", layout}});
}

std::string variable_facts(const Environment& environment) {
  Facts variables = Facts::object();
  for (const auto& [name, value] : environment) {
    if (is_relevant(name)) variables[name] = config::masked_value(name, value);
  }
  return as_text(variables);
}

std::string config_facts(const config::Loaded& loaded) {
  Facts settings = Facts::object();
  for (const config::Setting& setting : config::settings()) {
    config::Entry entry = loaded.config.get(setting);
    if (!setting.in_file() || entry.items.empty()) continue;
    if (setting.type == config::Type::variables) {  // Variables from all sources add up.
      config::Entry all{.setting = setting, .origin = {.where = ""}};
      for (const config::Entry& part : loaded.config.entries()) {
        if (part.setting != setting) continue;
        all.items.insert(all.items.end(), part.items.begin(), part.items.end());
        if (all.origin.where.ends_with(part.origin.where)) continue;
        all.origin.where += (all.origin.where.empty() ? "" : ", ") + part.origin.where;
      }
      entry = std::move(all);
    }
    settings[std::string(setting.key)] = {{"value", value_of(entry)},
                                          {"origin", entry.origin.where}};
  }
  return as_text({{"file", or_null(loaded.file)},
                  {"settings", settings},
                  {"warnings", masked_lines(loaded.warnings)},
                  {"errors", masked_lines(loaded.errors)}});
}

std::string failure_facts(const std::string& cause, const std::optional<std::string>& path) {
  Facts facts;
  if (path) facts["path"] = or_null(*path);
  facts["error"] = config::masked_text(cause);
  return as_text(facts);
}

std::string python_setting(const std::string& config) {
  const Facts value = Facts::parse(config)["settings"]["python"]["value"];
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace accel::render
