// Chooses the environment variables that all ranks share.
#include <algorithm>

#include <fmt/format.h>

#include <accel/contract.hpp>

#include "host/programs.hpp"
#include "plan/planner.hpp"

namespace accel::plan {
namespace {

/// Sets the variable `name` for the ranks, unless the user's environment already sets it.
void set_default(Planner& planner, const char* name, std::string value) {
  if (!planner.inherits(name)) planner.job.variables[name] = std::move(value);
}

void apply(Planner& planner, const config::Exports& exports) {
  // With torchrun's flags, a default does not overwrite an inherited variable. torchrun does not
  // set accelerate's variables, so its users export them by hand.
  const bool torchrun = planner.options.dialect == config::Dialect::torchrun;
  for (const auto& [name, value] : exports.defaults) {
    if (!torchrun || !planner.inherits(name)) planner.job.variables[name] = value;
  }
  for (const auto& [name, value] : exports.given) planner.job.variables[name] = value;
}

/// Makes the paths in exported settings absolute, because a rank may change its directory before it
/// opens them.
void make_paths_absolute(Planner& planner) {
  for (const config::Setting& setting : config::settings()) {
    const auto path = planner.job.variables.find(setting.variable);
    // accelerate reads "none" as no path.
    if (setting.type == config::Type::path && path != planner.job.variables.end() &&
        path->second != "none") {
      path->second = planner.host.absolute(path->second);
    }
  }
}

void export_engines(Planner& planner) {
  const config::VariableOptions& options = planner.options.variables;
  const bool deepspeed = planner.engine() == Engine::deepspeed;
  apply(planner, options.settings);
  make_paths_absolute(planner);
  if (planner.job.distributed && (deepspeed || !planner.options.devices.cpu)) {
    apply(planner, options.parallelism);
  } else {
    for (const std::string& flag : options.parallelism_flags) {
      planner.warn(flag + " has no effect without a job on several GPUs");
    }
  }
  if (!deepspeed) return;
  const auto search_path = lookup(planner.host.environment, "PYTHONPATH");
  const std::string& folder = planner.host.working_folder;
  planner.job.variables["PYTHONPATH"] = (search_path ? *search_path + ":" : "") + folder;
  const config::Cited<std::string>& json = options.deepspeed_json;
  if (json.given && planner.host.file_kind(json.value) == host::FileKind::missing) {
    planner.report_missing(json.citation + " does not exist; a relative path starts from " +
                           folder);
  }
}

/// True if the machine has RTX 40 cards and a driver older than 550.40.07. Those cards hang in
/// peer-to-peer transfers, and the accelerate library refuses to start on them unless such
/// transfers are off.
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

/// Returns the number of cores for each rank. A scheduler may already have bound this task to its
/// share of the machine, and that share must not be divided among the tasks again.
int share_of_cores(const Planner& planner) {
  const host::Host& host = planner.host;
  const config::Task& task = planner.options.machines.task;
  const int of_all_tasks =
      task.local_cores > 0 ? task.local_cores : std::max(host.cores, host.parents_cores);
  const int own =
      task.count > 0 ? std::min(host.cores, of_all_tasks / task.local_count) : host.cores;
  return std::max(1, own / planner.job.local_ranks);
}

void export_devices(Planner& planner) {
  const config::DeviceOptions& options = planner.options.devices;
  JobSpec& job = planner.job;
  const bool on_cpu = job.devices.kind == DeviceKind::cpu;
  const int sharers = job.cluster.local_world_size.value_or(job.local_ranks);

  if (on_cpu && planner.engine() != Engine::deepspeed && (job.distributed || options.cpu)) {
    job.variables[contract::kUseCpu] = "true";
    set_default(planner, "KMP_BLOCKTIME", "1");
    // Set KMP_AFFINITY only for a single rank, because it would pin several to the same cores.
    if (sharers == 1) set_default(planner, "KMP_AFFINITY", "granularity=fine,compact,1,0");
  } else if (!job.distributed && job.devices.kind != DeviceKind::xla) {
    set_default(planner, contract::kUseCpu, "False");
  }
  if (options.threads > 0) {
    job.variables["OMP_NUM_THREADS"] = std::to_string(options.threads);
  } else if (job.devices.kind != DeviceKind::xla) {
    const bool alone = planner.options.dialect == config::Dialect::torchrun && sharers == 1;
    const int threads = on_cpu || alone ? share_of_cores(planner) : 1;
    set_default(planner, "OMP_NUM_THREADS", std::to_string(threads));
  }

  if (job.devices.kind == DeviceKind::accelerator &&
      lacks_peer_to_peer(planner.host.accelerators) &&
      !(planner.inherits("NCCL_P2P_DISABLE") && planner.inherits("NCCL_IB_DISABLE"))) {
    set_default(planner, "NCCL_P2P_DISABLE", "1");
    set_default(planner, "NCCL_IB_DISABLE", "1");
    planner.warn(
        fmt::format("NCCL's peer-to-peer and InfiniBand transfers are off: RTX 40 cards need "
                    "driver 550.40.07 or later for them, and this machine has {}",
                    planner.host.accelerators.driver));
  }
  // ACCELERATE_CPU_AFFINITY makes workers bind themselves to their GPU's whole NUMA node. Leave it
  // unset with `numa_binding`, whose finer binding it would undo.
  if (options.pin && options.numa_binding.empty()) {
    job.variables["ACCELERATE_CPU_AFFINITY"] = "1";
  }
}

}  // namespace

void plan_variables(Planner& planner) {
  export_engines(planner);
  export_devices(planner);
  planner.job.nccl_chooses_interface = planner.host.nccl_chooses_interface;
  if (planner.engine() != Engine::xla) set_default(planner, "USE_TORCH_XLA", "0");
  // Set Python's variables for every program, because a shell script usually ends up running
  // Python.
  set_default(planner, "PYTHONUNBUFFERED", "1");
  set_default(planner, "PYTHONFAULTHANDLER", "1");
  if (planner.job.distributed) set_default(planner, "TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  planner.job.variables[contract::kLauncher] = planner.host.accel;
  apply(planner, {.given = planner.options.variables.users});
  if (const Devices& devices = planner.job.devices; devices.narrowed)
    planner.job.variables[devices.variable] = text::join(*devices.visible, ",");

  const auto observe = lookup(planner.job.variables, contract::kObserve);
  if ((observe ? observe : lookup(planner.host.environment, contract::kObserve)) != "0") {
    planner.job.observer_folder = host::observer_folder(planner.host);
    // Turn on torch's flight recorder, its log of recent collectives, unless the user has set its
    // size. torch 2.9 leaves it off for Gloo; 2000 entries is the default of torch 2.14.
    const auto is_set = [&](const char* name) {
      return planner.inherits(name) || planner.job.variables.contains(name);
    };
    if (planner.job.distributed && !is_set("TORCH_FR_BUFFER_SIZE") &&
        !is_set("TORCH_NCCL_TRACE_BUFFER_SIZE")) {
      planner.job.variables["TORCH_FR_BUFFER_SIZE"] = "2000";
    }
  }
}

}  // namespace accel::plan
