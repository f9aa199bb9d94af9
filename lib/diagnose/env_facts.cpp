#include "diagnose/env_facts.hpp"

#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/os/error.hpp"
#include "base/os/fd.hpp"
#include "config/secrets.hpp"
#include "host/packages.hpp"
#include "host/programs.hpp"
#include "host/resources.hpp"

namespace accel::diagnose {
namespace {

template <typename Value>
Facts or_null(const std::optional<Value>& value) {
  return value ? Facts(*value) : Facts();
}

Facts or_null(const std::string& value) { return value.empty() ? Facts() : Facts(value); }

/// The value of the first line of `file` that is `name`, a `sign` and a value.
std::string field_of(const std::string& file, std::string_view name, char sign) {
  for (const std::string& line : text::split(read_file(file, 8192).value_or(""), "\n")) {
    const auto at = line.find(sign);
    if (at != line.npos && text::trim(std::string_view(line).substr(0, at)) == name) {
      return std::string(text::trim(std::string_view(line).substr(at + 1), " \""));
    }
  }
  return {};
}

template <typename Resource>
Facts soft_limit(Resource resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur == RLIM_INFINITY ? Facts("unlimited") : Facts(limit.rlim_cur);
}

bool is_relevant(std::string_view name) {
  static constexpr auto kStarts = std::to_array<std::string_view>({"ACCEL_",
                                                                   "ACCELERATE_",
                                                                   "CUDA_",
                                                                   "NVIDIA_",
                                                                   "NCCL_",
                                                                   "GLOO_",
                                                                   "TORCH",
                                                                   "PYTORCH_",
                                                                   "PET_",
                                                                   "OMP_",
                                                                   "MKL_",
                                                                   "KMP_",
                                                                   "HIP_",
                                                                   "ROCR_",
                                                                   "HSA_",
                                                                   "RCCL_",
                                                                   "ZE_",
                                                                   "CCL_",
                                                                   "XLA_",
                                                                   "PJRT_",
                                                                   "TPU_",
                                                                   "FSDP_",
                                                                   "DS_",
                                                                   "DEEPSPEED_",
                                                                   "HF_",
                                                                   "UCX_",
                                                                   "FI_",
                                                                   "SLURM_",
                                                                   "OMPI_",
                                                                   "PMI_",
                                                                   "I_MPI_",
                                                                   "PBS_",
                                                                   "LSB_",
                                                                   "MASTER_",
                                                                   "LOCAL_",
                                                                   "GROUP_RANK",
                                                                   "NODE_RANK",
                                                                   "WORLD_SIZE",
                                                                   "PYTHONPATH",
                                                                   "PYTHONHOME",
                                                                   "PYTHON_EXEC",
                                                                   "VIRTUAL_ENV",
                                                                   "CONDA_PREFIX",
                                                                   "LD_LIBRARY_PATH",
                                                                   "LD_PRELOAD",
                                                                   "MEGATRON_LM_",
                                                                   "PARALLELISM_CONFIG_"});
  return name == "RANK" || name.ends_with("_VISIBLE_DEVICES") ||
         std::ranges::any_of(kStarts, [&](auto start) { return name.starts_with(start); });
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
  std::ranges::transform(lines, lines.begin(), config::masked_text);
  return lines;
}

}  // namespace

Facts build_facts(const Build& build, const host::Host& host) {
  return {{"version", build.version},
          {"build", build.toolchain},
          {"path", host.accel},
          {"runtime", host::find_helper(host, "accel-check").has_value()},
          {"libtorch", or_null(build.libtorch)},
          {"nccl", or_null(build.nccl)}};
}

Facts system_facts(const host::Host& host) {
  utsname kernel{};
  uname(&kernel);
  std::array<char, 64> libc{};
  confstr(_CS_GNU_LIBC_VERSION, libc.data(), libc.size());
  const auto shm = host::shared_memory();
  return {{"os", or_null(field_of("/etc/os-release", "PRETTY_NAME", '='))},
          {"kernel", fmt::format("{} {} {}", kernel.sysname, kernel.release, kernel.machine)},
          {"libc", or_null(std::string(libc.data()))},
          {"cpu", or_null(field_of("/proc/cpuinfo", "model name", ':'))},
          {"cores", sysconf(_SC_NPROCESSORS_ONLN)},
          {"usable_cores", host.cores},
          {"memory", host::physical_memory()},
          {"memory_limit", or_null(host::Cgroup().memory_limit())},
          {"shm_size", shm ? Facts(shm->total) : Facts()},
          {"shm_free", shm ? Facts(shm->free) : Facts()},
          {"limits",
           {{"open_files", soft_limit(RLIMIT_NOFILE)},
            {"processes", soft_limit(RLIMIT_NPROC)},
            {"locked_memory", soft_limit(RLIMIT_MEMLOCK)},
            {"stack", soft_limit(RLIMIT_STACK)},
            {"address_space", soft_limit(RLIMIT_AS)}}}};
}

Facts gpu_facts(const host::Host& host) {
  const host::Accelerators found = host::find_accelerators(host.environment);
  Facts devices = found.gpus ? Facts::array() : Facts();
  for (const host::Gpu& gpu : found.gpus.value_or(std::vector<host::Gpu>())) {
    devices.push_back(
        {{"index", gpu.index},
         {"name", gpu.name},
         {"memory", gpu.memory},
         {"compute_capability", fmt::format("{}.{}", gpu.compute_major, gpu.compute_minor)},
         {"pci_address", gpu.pci_address}});
  }
  return {{"kind", found.vendor ? Facts(found.vendor->distributed_type) : Facts()},
          {"driver", or_null(found.driver)},
          {"cuda", or_null(found.cuda)},
          {"nvml_fault", or_null(found.nvml_fault)},
          {"devices", devices}};
}

Facts python_facts(const host::Host& host, const std::string& asked, double timeout) {
  const auto python = host::find_python(host, asked);
  Facts facts{{"path", or_null(python)}};
  try {
    if (!python) throw Error(asked.empty() ? "no Python was found" : asked + " was not found");
    const host::PythonInstall install = host::inspect_python(*python, host.environment, timeout);
    facts["version"] = install.version;
    facts["torch_toolkit"] = or_null(install.torch_toolkit);
    facts["packages"] = {{"torch", nullptr}, {"accelerate", nullptr}, {"torch_xla", nullptr}};
    for (const auto& [name, version] : install.packages) {
      if (facts["packages"].contains(name) || name == "deepspeed" || name == "transformers" ||
          name == "accel_launch" || name.starts_with("nvidia_nccl")) {
        facts["packages"][name] = version;
      }
    }
  } catch (const Error& error) {
    facts["error"] = config::masked_text(error.what());
  }
  return facts;
}

Facts scheduler_facts(const host::Host& host) {
  if (!host.scheduler) return {};
  Facts layout = Facts::object();
  for (const auto& [key, value] : host.scheduler->layout) layout[key] = value;
  return {{"name", host.scheduler->name}, {"layout", layout}};
}

Facts variable_facts(const Environment& environment) {
  Facts variables = Facts::object();
  for (const auto& [name, value] : environment) {
    if (is_relevant(name)) variables[name] = config::masked_value(name, value);
  }
  return variables;
}

Facts config_facts(const config::Loaded& loaded) {
  Facts settings = Facts::object();
  for (const config::Setting& setting : config::settings()) {
    config::Entry entry = loaded.config.get(setting);
    if (!setting.in_file() || entry.items.empty()) continue;
    if (setting.type == config::Type::variables) {  // Those of all sources add up.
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
  return {{"file", or_null(loaded.file)},
          {"settings", settings},
          {"warnings", masked_lines(loaded.warnings)},
          {"errors", masked_lines(loaded.errors)}};
}

}  // namespace accel::diagnose
