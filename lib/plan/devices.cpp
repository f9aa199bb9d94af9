// Which devices the job uses.
#include <algorithm>

#include <fmt/format.h>

#include "host/amd.hpp"
#include "plan/planner.hpp"

namespace accel::plan {
namespace {

using text::Strings;

/// `gpu_ids` within the set that the environment grants, which it must never leave.
Strings narrow(Planner& planner, const Strings& wanted, const Strings& granted) {
  const auto is_granted = [&](const std::string& id) {
    return std::ranges::count(granted, id) > 0;
  };
  if (std::ranges::all_of(wanted, is_granted)) return wanted;

  const std::string asked = planner.options.devices.gpu_ids.citation;
  const std::string grant = planner.job.devices.variable + "=" + text::join(granted, ",");
  Strings chosen;
  for (const std::string& id : wanted) {
    const auto position = text::to_integer(id);
    if (!position || *position >= std::ssize(granted)) {
      planner.refuse(
          fmt::format("{} is outside {}; choose among those, or unset the variable", asked, grant));
      return granted;
    }
    chosen.push_back(granted[*position]);
  }
  planner.warn(fmt::format("{} counts within {}, so the job uses {}", asked, grant,
                           text::join(chosen, ",")));
  return chosen;
}

/// Whether ranks see just `visible`, if their variable is left as it is.
bool is_default_view(const Planner& planner, const host::Vendor& vendor, const Strings& visible) {
  const Environment& environment = planner.host.environment;
  if (host::granted_devices(vendor, environment)) return true;
  if (&vendor == &host::amd() && environment.contains(host::nvidia().visible_devices)) return false;
  return visible.empty() || visible.back() == std::to_string(visible.size() - 1);
}

/// Under a cgroup every task's first GPU is number 0, so only the driver's names tell them apart.
void identify(Planner& planner, const host::Accelerators& found) {
  Devices& devices = planner.job.devices;
  // A scheduler may give several tasks one GPU on purpose, as under MPS.
  const config::DeviceOptions& options = planner.options.devices;
  devices.exclusive =
      !options.oversubscribe && (devices.visible->size() > 1 || !options.gpu_ids.value.empty());
  for (const std::string& entry : *devices.visible) {
    const host::Gpu* gpu = host::find_gpu(found, entry);
    const std::string name = gpu ? gpu->uuid + gpu->pci_address : "";
    devices.identities.push_back(name.empty() ? entry : name);
    devices.exclusive &= !name.empty();
  }
}

void choose_accelerators(Planner& planner, const host::Vendor& vendor,
                         const host::Accelerators& found) {
  const Environment& environment = planner.host.environment;
  Devices& devices = planner.job.devices;
  devices = {.kind = DeviceKind::accelerator,
             .label = std::string(vendor.label),
             .variable = std::string(vendor.visible_devices),
             .visible = host::visible_devices(found, vendor, environment)};

  const Strings& wanted = planner.options.devices.gpu_ids.value;
  if (!wanted.empty() && host::granted_devices(vendor, environment)) {
    devices.visible = narrow(planner, wanted, *devices.visible);
  } else if (!wanted.empty()) {
    devices.visible = wanted;
    for (const std::string& id : wanted) {
      if (!found.counts(vendor) || id.starts_with("MIG-") || host::find_gpu(found, id)) continue;
      const bool within = &vendor == &host::amd() && planner.inherits(host::kRocrDevices);
      planner.lack(fmt::format("{} names GPU {}, but {} {}, numbered from 0",
                               planner.options.devices.gpu_ids.citation, id,
                               within ? "ROCR_VISIBLE_DEVICES grants" : "this machine has",
                               text::count(std::ssize(*found.gpus), "GPU")));
    }
  }
  if (!devices.visible) return;
  devices.narrowed = !wanted.empty() || !is_default_view(planner, vendor, *devices.visible);
  if (planner.job.cluster.local_world_size) identify(planner, found);
}

/// Whether it is worth the seconds that importing torch takes: for the number of ranks, or where
/// accelerate's library would run unconnected copies because it finds no device.
bool needs_torchs_count(const Planner& planner, const host::Vendor& vendor) {
  const host::Accelerators& found = planner.host.accelerators;
  if (found.counts(vendor) && found.vendor) return false;
  const bool listed = !planner.options.devices.gpu_ids.value.empty() ||
                      host::granted_devices(vendor, planner.host.environment);
  const bool may_be_copies =
      !found.vendor && planner.runs_python() && planner.engine() != Engine::deepspeed;
  return (planner.counts_by_devices() && !listed) || may_be_copies;
}

std::optional<host::Accelerators> ask_torch(Planner& planner, const host::Vendor* vendor) {
  if (!planner.host.ask_torch) return std::nullopt;
  try {
    return planner.host.ask_torch(vendor);
  } catch (const Error& error) {
    planner.why_uncounted += fmt::format("{}torch was asked, but {}",
                                         planner.why_uncounted.empty() ? "" : "; ", error.what());
    return std::nullopt;
  }
}

void fall_back_to_cpu(Planner& planner) {
  if (!planner.names_an_engine() || planner.engine() == Engine::deepspeed) return;
  planner.warn(fmt::format(
      "{} is for GPUs, but the job's torch sees none; the job runs on the CPU{}. 'accel env' shows "
      "what was found, and --cpu chooses this",
      planner.options.devices.engine.citation,
      planner.counts_by_devices() ? ", with one rank" : ", and each rank holds the whole model"));
}

void remark_on_void_grant(Planner& planner, const host::Vendor& vendor) {
  const Strings grant = host::granted_devices(vendor, planner.host.environment).value_or(Strings{});
  if (grant.empty()) return;
  planner.warn(
      fmt::format("{}={} names no device that torch would find, so the job runs on the CPU",
                  vendor.visible_devices, text::escaped(text::join(grant, ","))));
}

void find_devices(Planner& planner) {
  const host::Accelerators* found = &planner.host.accelerators;
  const host::Vendor* named = host::vendor_of(planner.options.devices.distributed_type);
  const host::Vendor* vendor = named ? named : found->vendor;
  if (!planner.names_an_engine()) {
    const auto visible =
        vendor ? host::visible_devices(*found, *vendor, planner.host.environment) : Strings{};
    if (visible && visible->empty())
      return vendor ? remark_on_void_grant(planner, *vendor) : void();
  }
  if (!found->nvml_fault.empty()) planner.why_uncounted = "NVML says: " + found->nvml_fault;

  std::optional<host::Accelerators> in_torch;
  if (needs_torchs_count(planner, vendor ? *vendor : host::nvidia()))
    in_torch = ask_torch(planner, vendor);
  // `accel test` is there to fail on such a setup.
  const bool tests_gpus = planner.names_an_engine() &&
                          planner.options.program.kind == config::ProgramOptions::Kind::check;
  if (in_torch && in_torch->gpus->empty()) {
    if (!tests_gpus) return fall_back_to_cpu(planner);
    in_torch.reset();
  }
  if (in_torch && in_torch->vendor) {
    vendor = in_torch->vendor;
    // Within a grant torch numbers the devices afresh.
    if (!host::granted_devices(*vendor, planner.host.environment)) found = &*in_torch;
  }
  if (!vendor) vendor = &host::nvidia();
  choose_accelerators(planner, *vendor, *found);
  if (found->counts(*vendor) || in_torch) {
    planner.why_uncounted.clear();
  } else if (planner.why_uncounted.empty()) {
    planner.why_uncounted = vendor == &host::nvidia() ? "NVML is not there" : "only torch could";
  }
}

}  // namespace

std::string Devices::of(int place) const {
  if (!visible || visible->empty()) return std::to_string(place);
  return (*visible)[place % visible->size()];
}

void plan_devices(Planner& planner) {
  const config::DeviceOptions& options = planner.options.devices;
  if (planner.engine() == Engine::xla) {
    planner.job.devices = {.kind = DeviceKind::xla, .label = "XLA"};
  } else if (!options.cpu) {
    find_devices(planner);
  }
  if (planner.job.devices.kind != DeviceKind::accelerator && !options.gpu_ids.value.empty()) {
    planner.warn(fmt::format("{} has no effect: the job runs on {}", options.gpu_ids.citation,
                             planner.job.devices.label));
  }
}

}  // namespace accel::plan
