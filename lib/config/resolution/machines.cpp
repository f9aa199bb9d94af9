// Resolves which machines run the job, and the rendezvous endpoint of their launchers.
#include <algorithm>

#include "base/os/error.hpp"
#include "config/resolution/resolution.hpp"
#include "config/value.hpp"

namespace accel::config {
namespace {

bool uses_deepspeed_hostfile(const Resolution& job) {
  const Config& config = job.config;
  const bool several =
      config.integer("num_machines") > 1 || job.given_as_flag("deepspeed_hostfile");
  return config.text("distributed_type") == "DEEPSPEED" && several &&
         config.text("deepspeed_multinode_launcher") != "standard";
}

/// Returns the setting that lists the job's hosts, such as `hosts` or `hostfile`, if one applies.
/// Of several, the one from the strongest Source wins: a flag beats the config file.
std::optional<Key> key_of_hosts(const Resolution& job) {
  const Config& config = job.config;
  std::vector<Key> keys{"hosts", "hostfile"};
  if (uses_deepspeed_hostfile(job)) keys.push_back("deepspeed_hostfile");
  if (!job.scheduler || !job.scheduler->is_mpi) keys.push_back("mpirun_hostfile");
  std::erase_if(keys, [&](Key key) { return config.text(key).empty(); });
  if (keys.empty()) return std::nullopt;
  std::ranges::stable_sort(keys, [&](Key one, Key other) { return job.overrules(one, other); });

  const Key key = keys.front();
  const auto clash = [&](const std::string& other) {
    return Error(fmt::format("{} and {} both say where the job runs; drop one of them",
                             job.cite(key), other));
  };
  if (keys.size() > 1 && !job.overrules(key, keys[1])) throw clash(job.cite(keys[1]));

  // Hosts from a config file are ignored under a scheduler, and when a setting asks for one
  // machine. Hosts from a flag conflict with a scheduler and with --standalone.
  const bool scheduled = job.scheduler && !job.scheduler->layout.entries().empty();
  if (job.given_as_flag(key)) {
    if (scheduled) throw clash(job.scheduler->name + ", which started this launcher,");
    if (config.is_on("standalone") && job.given_as_flag("standalone")) throw clash("--standalone");
    return key;
  }
  const bool one_machine = job.given_as_flag("num_machines") && config.integer("num_machines") == 1;
  if (scheduled || one_machine || config.is_on("standalone")) return std::nullopt;
  return key;
}

void resolve_filter(Resolution& job) {
  const Key include = "deepspeed_inclusion_filter", exclude = "deepspeed_exclusion_filter";
  HostOptions& hosts = job.options.hosts;
  if (hosts.kind == HostOptions::Kind::none || hosts.kind == HostOptions::Kind::mpirun_hostfile) {
    for (const Key key : {include, exclude}) job.warn_ignored(key, " without a hostfile for ssh");
    return;
  }
  const bool includes = !job.config.text(include).empty();
  const bool excludes = !job.config.text(exclude).empty();
  if (includes && excludes && job.config.source(include) == job.config.source(exclude)) {
    job.reject_both(include, exclude);
  }
  hosts.filter_excludes = excludes && (!includes || job.overrules(exclude, include));
  const Key key = hosts.filter_excludes ? exclude : include;
  hosts.filter = job.cited(key, job.config.text(key));
}

/// Splits `rdzv_endpoint` ("host", "host:1", "::1" or "[::1]:1") into the address and the port.
/// `main_process_ip` and `main_process_port` win instead if they come from a stronger Source, such
/// as a flag against the config file.
void apply_endpoint(Resolution& job) {
  MachineOptions& machines = job.options.machines;
  const std::string& whole = machines.endpoint;
  const std::size_t colon = whole.rfind(':');
  const bool has_port = colon != std::string::npos &&
                        (colon == whole.find(':') || (colon > 0 && whole[colon - 1] == ']'));
  const auto name =
      parse_value(*Key("main_process_ip"), {has_port ? whole.substr(0, colon) : whole});
  const auto port = has_port ? text::to_integer(whole.substr(colon + 1)) : 0;
  if (!name || !port || *port < 0 || *port > 65535) {
    throw Error(job.cite("rdzv_endpoint") +
                " must be HOST or HOST:PORT, with an IPv6 address in brackets");
  }
  if (!job.overrules("main_process_ip", "rdzv_endpoint")) machines.address = name->front();
  if (has_port && !job.overrules("main_process_port", "rdzv_endpoint")) {
    machines.port = job.cited("rdzv_endpoint", static_cast<int>(*port));
  }
}

void resolve_endpoint(Resolution& job) {
  const Config& config = job.config;
  MachineOptions& machines = job.options.machines;
  // Ignore a rendezvous address or port from a weaker Source than the list of ssh hosts, as when
  // --hosts is a flag and the address is in the config file. It was written for other machines.
  const auto hosts = key_of_hosts(job);
  const auto applies = [&](Key key) {
    return !hosts || *hosts == "mpirun_hostfile" || !job.overrules(*hosts, key);
  };
  if (applies("main_process_ip")) machines.address = config.text("main_process_ip");
  if (applies("main_process_port")) {
    machines.port = job.cited("main_process_port", config.integer("main_process_port"));
  }
  if (applies("rdzv_endpoint")) machines.endpoint = text::trim(config.text("rdzv_endpoint"));
  if (!machines.endpoint.empty()) apply_endpoint(job);
}

/// Applies torchrun's `rdzv_conf` list of KEY=VALUE pairs. A timeout there replaces accel's own
/// setting for it only if `rdzv_conf` comes from a stronger Source, such as a flag against a file.
void apply_rdzv_conf(Resolution& job) {
  MachineOptions& machines = job.options.machines;
  std::optional<double> interval;
  std::optional<double> attempts;
  for (const std::string& pair : text::split(job.config.text("rdzv_conf"), ",")) {
    const std::size_t equals = std::min(pair.find('='), pair.size());
    const std::string key = text::printable(text::trim(pair.substr(0, equals)));
    const std::string value(text::trim(pair.substr(std::min(equals + 1, pair.size()))));
    const auto wrong = [&](std::string_view form) {
      return Error(
          fmt::format("rdzv_conf has '{}', but it must be {}", text::printable(pair), form));
    };
    const auto positive = [&] {
      const double number = text::to_number(value).value_or(0);
      if (number <= 0) throw wrong(key + "=N, with a number above 0");
      return number;
    };
    if (key.empty() || value.empty()) throw wrong("a list of KEY=VALUE");

    if (key == "join_timeout" || key == "timeout") {
      const double seconds = positive();
      if (job.overrules("rdzv_conf", "rdzv_timeout")) machines.join_timeout.value = seconds;
    } else if (key == "last_call_timeout") {
      machines.last_call = text::to_number(value) == 0 ? 0 : positive();
    } else if (key == "keep_alive_interval") {
      interval = positive();
    } else if (key == "keep_alive_max_attempt") {
      attempts = positive();
    } else if (key == "is_host") {
      const auto hosts = parse_boolean(value);
      if (!hosts) throw wrong("is_host=true or is_host=false");
      machines.hosting = *hosts ? Hosting::always : Hosting::never;
    } else if (key != "store_type" || text::lower(value) != "tcp") {
      job.warnings.push_back(
          fmt::format("rdzv_conf's '{}' has no effect: accel always uses a TCP store. Set its "
                      "timeouts with --rdzv_timeout and --heartbeat_timeout",
                      key));
    }
  }
  if ((interval || attempts) && job.overrules("rdzv_conf", "heartbeat_timeout")) {
    machines.heartbeat_timeout.value = interval.value_or(5) * attempts.value_or(3);
  }
}

/// True if `--standalone` applies, so that the job runs on one machine and the other machine
/// settings are ignored.
bool is_standalone(Resolution& job) {
  if (!job.config.is_on("standalone") || job.options.hosts.names.given) return false;
  if (job.config.integer("num_machines") > 1 && !job.overrules("standalone", "num_machines")) {
    if (job.overrules("num_machines", "standalone")) return false;
    throw Error(fmt::format("{} means one machine, but {} asks for more; drop one of them",
                            job.cite("standalone"), job.cite("num_machines")));
  }
  for (const Key key :
       std::to_array<Key>({"main_process_ip", "main_process_port", "rdzv_endpoint"})) {
    job.warn_ignored(key, " with " + job.cite("standalone"));
  }
  return true;
}

/// Resolves an elastic range of machines, as in `--nnodes 2:4`.
void resolve_range(Resolution& job) {
  const Config& config = job.config;
  MachineOptions& machines = job.options.machines;
  if (!config.given("min_machines") || job.overrules("num_machines", "min_machines")) return;
  const int min_machines = config.integer("min_machines");
  // With a list of hosts and no flag for the count, the length of the list is the maximum.
  const bool open_ended = job.options.hosts.names.given && !job.options.hosts.machines_must_fit;
  if (min_machines > machines.count.value && !open_ended) {
    throw Error(fmt::format(
        "the minimum number of machines ({}) is above the maximum ({}); write --nnodes MIN:MAX",
        min_machines, machines.count.value));
  }
  if (min_machines == machines.count.value && !open_ended) return;
  if (!machines.c10d && config.given("rdzv_backend") &&
      !job.overrules("min_machines", "rdzv_backend")) {
    throw Error(fmt::format("a range of machines needs the c10d backend, not {}",
                            job.cite("rdzv_backend")));
  }
  machines.min_machines = min_machines;
  machines.count.citation =
      fmt::format("the range {}:{} of machines", min_machines, machines.count.value);
  machines.c10d = true;
}

void adopt_task(MachineOptions& machines, const Scheduler& scheduler) {
  // Use the scheduler's task layout only if no flag asks for a different number of machines.
  if (scheduler.layout.integer("num_machines") == machines.count.value &&
      machines.min_machines == 0) {
    machines.task = scheduler.task;
    if (!scheduler.replaces)
      machines.fixed_launchers = std::max(machines.count.value, machines.task.count);
  }
  if (!machines.address.empty()) return;
  machines.address = scheduler.mpirun_address;
  if (machines.hosting == Hosting::by_rank) machines.hosting = Hosting::if_local;
}

}  // namespace

void resolve_hosts(Resolution& job) {
  using enum HostOptions::Kind;
  HostOptions& hosts = job.options.hosts;
  if (!uses_deepspeed_hostfile(job)) {
    job.warn_ignored("deepspeed_hostfile",
                     " without DeepSpeed, or with --deepspeed_multinode_launcher standard");
  }
  if (const auto key = key_of_hosts(job)) {
    hosts = {.kind = *key == "hosts"             ? list
                     : *key == "mpirun_hostfile" ? mpirun_hostfile
                                                 : hostfile,
             .names = job.cited(*key, job.config.list(*key)),
             .by_hand = *key == "deepspeed_hostfile" &&
                        job.config.text("deepspeed_multinode_launcher") == "nossh",
             .ranks_limit_slots =
                 !job.overrules(*key, "num_processes") || !job.overrules(*key, "nproc_per_node"),
             .machines_must_fit = job.given_as_flag("num_machines"),
             .variables = hosts.variables};
  }
  resolve_filter(job);
  if (hosts.kind == none || hosts.by_hand) return;
  for (const Key key : std::to_array<Key>({"machine_rank", "local_addr", "stdin_rank"})) {
    job.warn_ignored(key, " when accel starts the other machines itself, through ssh or mpirun");
  }
}

void resolve_machines(Resolution& job) {
  const Config& config = job.config;
  MachineOptions& machines = job.options.machines;
  machines = {
      .local_address = config.text("local_addr"),
      .run_id = config.text("rdzv_id"),
      .join_timeout = job.cited("rdzv_timeout", config.number("rdzv_timeout")),
      .heartbeat_timeout = job.cited("heartbeat_timeout", config.number("heartbeat_timeout"))};
  apply_rdzv_conf(job);
  if (is_standalone(job)) return;

  machines.count = job.cited("num_machines", config.integer("num_machines"));
  if (machines.count.value > 1 || job.options.hosts.by_hand ||
      !job.overrules("num_machines", "machine_rank")) {
    machines.rank = job.cited("machine_rank", config.integer("machine_rank"));
  }
  machines.c10d = config.text("rdzv_backend") == "c10d";
  resolve_range(job);
  resolve_endpoint(job);
  if (!job.scheduler || job.options.hosts.names.given) return;
  adopt_task(machines, *job.scheduler);
  if (job.scheduler->is_mpi && config.given("mpirun_hostfile")) machines.via = Via::mpirun;
}

void adopt_mpi_layout(MachineOptions& machines, const Environment& environment) {
  const Scheduler mpi = find_scheduler(environment).value_or(Scheduler{});
  machines.count = {mpi.layout.integer("num_machines"), true, mpi.layout.cite("num_machines")};
  machines.rank.value = mpi.layout.integer("machine_rank");
  if (machines.address.empty() || machines.count.value == 1)
    machines.address = mpi.layout.text("main_process_ip");
  if (!machines.port.given) {
    machines.port = {mpi.layout.integer("main_process_port"),
                     mpi.layout.given("main_process_port")};
  }
  if (machines.run_id.empty()) machines.run_id = mpi.layout.text("rdzv_id");
  adopt_task(machines, mpi);
}

}  // namespace accel::config
