#include "plan/plan.hpp"

#include <fmt/format.h>

#include "plan/planner.hpp"

namespace accel::plan {
namespace {

/// Returns the line that accel prints at launch, such as "2 machines × 4 ranks, GPU, bf16".
std::string summarise(const JobSpec& job) {
  const Options& options = job.options;
  const Membership layout = as_configured(job);
  std::string ranks = text::count(layout.local_world_size, "rank");
  if (job.devices.kind == DeviceKind::xla) {
    ranks = options.ranks.total.given ? text::count(options.ranks.total.value, "rank")
                                      : "a rank for each device";
  }
  const Engine engine = options.devices.engine.value;
  const bool shards =
      engine == Engine::deepspeed || engine == Engine::fsdp || engine == Engine::megatron;
  // With --nproc_per_node, other machines may run a different number of ranks, so the summary says
  // which host the number applies to.
  const bool uneven =
      layout.machines > 1 && options.ranks.per_machine.given && !job.cluster.local_world_size;
  return fmt::format(
      "{} × {}{}, {}{}, {}, {}",
      (options.machines.min_machines > 0 ? fmt::format("{} to ", options.machines.min_machines)
                                         : "") +
          text::count(layout.machines, "machine"),
      ranks, uneven ? " (on " + job.host_name + ")" : "", job.devices.label,
      shards ? " with " + options.devices.distributed_type : "",
      options.variables.precision == "no" ? "fp32" : options.variables.precision,
      options.file.empty() ? "no config file" : "config " + options.file);
}

JobSpec plan_machine(Options options, const host::Host& host, text::Strings& warnings) {
  // Ignore `num_processes: 1` with `distributed_type: NO` in a job on several machines.
  // accelerate's wizard writes that pair on a login node or a laptop, and it is not meant for such
  // a job.
  config::RankOptions& ranks = options.ranks;
  if (options.devices.engine.value == Engine::single && ranks.single_overrules_total &&
      ranks.total.value == 1 && options.machines.count.value > 1) {
    warnings.push_back(ranks.total.citation + " has no effect with " +
                       options.machines.count.citation);
    ranks.total = {};
  }
  Planner planner{options, host, warnings, {.options = options, .host_name = host.name}};
  plan_cluster(planner);
  plan_devices(planner);
  plan_ranks(planner);
  plan_variables(planner);
  plan_binding(planner);
  plan_program(planner);
  plan_preload(planner);
  if (!planner.errors.empty()) throw Error(text::join(planner.errors, "\n"), planner.exit_code);
  planner.job.summary = summarise(planner.job);
  return planner.job;
}

/// Plans the first host's share as a dry run, so that errors that do not depend on hardware are
/// thrown before any host is contacted.
void validate_first_host(const Placement& placement) {
  RemoteJob first = placement.job_of(0);
  first.options.dry_run = true;
  if (!first.options.ranks.word.empty()) first.options.ranks.total = {};
  text::Strings ignored_warnings;
  plan_machine(first.options,
               {.environment = first.variables,
                .file_kind = [](const std::string&) { return host::FileKind::executable; }},
               ignored_warnings);
}

}  // namespace

std::optional<JobSpec> plan_refusal(const Options& options, const host::Host& host,
                                    const Error& why) try {
  Options bare{.program = {.python = options.program.python}, .machines = options.machines};
  bare.supervision.stop_signals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
  text::Strings warnings;
  Planner planner{bare, host, warnings, {.options = bare, .host_name = host.name, .refusal = why}};
  plan_cluster(planner);
  const ClusterSpec& cluster = planner.job.cluster;
  const bool replaceable = cluster.min_machines < cluster.launchers && cluster.fixed_launchers == 0;
  if (options.hosts.names.given || !cluster.has_peers() || replaceable) return std::nullopt;
  // Limit how long this launcher waits to tell the others of its error. Wait longer if their
  // TCPStore is certain to start, because that program may be slow to load from a shared disk.
  const double max_wait =
      cluster.fixed_launchers > 0 || cluster.hosting == config::Hosting::always ? 30 : 5;
  double& timeout = planner.job.options.machines.join_timeout.value;
  timeout = std::min(timeout, max_wait);
  return planner.job;
} catch (const Error&) {
  return std::nullopt;  // The options do not say where the other launchers are.
}

bool needs_accelerators(const Options& options) {
  return (!options.devices.cpu || !options.devices.cpu_in_file.empty()) &&
         options.devices.engine.value != Engine::xla &&
         (!options.hosts.names.given || options.hosts.by_hand);
}

std::variant<JobSpec, Placement> plan(const Options& options, const host::Host& host,
                                      text::Strings& warnings) {
  if (!options.hosts.names.given) return plan_machine(options, host, warnings);
  // When only the settings are validated, a missing hostfile is just a warning: the file may exist
  // only on the cluster.
  if (options.program.is_absent() && options.hosts.kind == config::HostOptions::Kind::hostfile &&
      host.file_kind(options.hosts.names.value.front()) == host::FileKind::missing) {
    warnings.push_back(options.hosts.names.citation + " does not exist");
    return Placement{};
  }
  Placement placement = place(options, host, warnings);
  if (!options.hosts.by_hand) {
    validate_first_host(placement);
    return placement;
  }
  const config::Cited<int>& rank = options.machines.rank;
  if (rank.value >= std::ssize(placement.launchers)) {
    throw Error(fmt::format("{} is beyond the hostfile's {}", rank.citation,
                            text::count(std::ssize(placement.launchers), "host")));
  }
  return plan_machine(placement.job_of(rank.value).options, host, warnings);
}

}  // namespace accel::plan
