#include "plan/cluster.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "config/value.hpp"
#include "plan/job.hpp"

namespace accel::plan {
namespace {

using config::Config;
using config::Source;

constexpr int kStaticPort = 29500;
constexpr int kC10dPort = 29400;

struct Endpoint {
  std::string host;
  std::optional<int> port;
};

/// "host", "host:1", "::1" or "[::1]:1".
Endpoint parse_endpoint(const Config& config) {
  const std::string whole(text::trim(config.text("rdzv_endpoint")));
  const std::size_t colon = whole.rfind(':');
  const bool has_port = colon != std::string::npos &&
                        (colon == whole.find(':') || (colon > 0 && whole[colon - 1] == ']'));
  const std::string name(text::trim(has_port ? whole.substr(0, colon) : whole, "[]"));
  const auto port = has_port ? text::to_integer(whole.substr(colon + 1)) : 0;
  if (!port || *port < 0 || *port > 65535 ||
      !config::parse_value(*config::Key("main_process_ip"), {name})) {
    throw Error(fmt::format("{} must be HOST or HOST:PORT, with an IPv6 address in brackets",
                            text::printable(config.cite("rdzv_endpoint"))));
  }
  return {name, has_port ? std::optional(static_cast<int>(*port)) : std::nullopt};
}

/// `rdzv_endpoint` and the two keys that it stands for, each part from its stronger source.
Endpoint meeting_place(const Config& config) {
  Endpoint place{std::string(text::trim(config.text("main_process_ip"), "[]"))};
  if (config.given("main_process_port")) place.port = config.integer("main_process_port");
  if (text::trim(config.text("rdzv_endpoint")).empty()) return place;

  const Endpoint endpoint = parse_endpoint(config);
  const Source source = config.source("rdzv_endpoint");
  if (source >= config.source("main_process_ip")) place.host = endpoint.host;
  if (endpoint.port && source >= config.source("main_process_port")) place.port = endpoint.port;
  return place;
}

/// Takes from torchrun's `rdzv_conf` what no flag of accel's own has said.
void apply_rdzv_conf(const Config& config, ClusterSpec& cluster, text::Strings& warnings) {
  const auto yields = [&](const char* key) {
    return config.source(*config::find_setting(key)) >= config.source("rdzv_conf");
  };
  std::optional<double> interval;
  std::optional<double> attempts;
  for (const std::string& pair : text::split(config.text("rdzv_conf"), ",")) {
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
      if (!yields("rdzv_timeout")) cluster.join_timeout = seconds;
    } else if (key == "keep_alive_interval") {
      interval = positive();
    } else if (key == "keep_alive_max_attempt") {
      attempts = positive();
    } else if (key == "is_host") {
      const auto hosts = config::parse_boolean(value);
      if (!hosts) throw wrong("is_host=true or is_host=false");
      cluster.hosting = *hosts ? Hosting::always : Hosting::never;
    } else if (key != "store_type" || text::lower(value) != "tcp") {
      warnings.push_back(fmt::format(
          "rdzv_conf's '{}' has no effect: accel waits --rdzv_timeout for a fixed number of "
          "machines on a TCP store, and --heartbeat_timeout for a silent one",
          key));
    }
  }
  if ((interval || attempts) && !yields("heartbeat_timeout")) {
    cluster.heartbeat_timeout = interval.value_or(5) * attempts.value_or(3);
  }
}

/// The settings that make ranks hang, or train differently, when machines differ on them.
std::map<std::string, std::string> common_settings(const Config& config) {
  static const std::map<std::string, config::Group> kEngines{
      {"FSDP", config::Group::fsdp},
      {"DEEPSPEED", config::Group::deepspeed},
      {"MEGATRON_LM", config::Group::megatron}};
  std::map<std::string, std::string> common;
  for (const char* key : {"mixed_precision", "max_restarts", "debug"}) {
    common[key] = config.text(*config::find_setting(key));
  }
  const auto engine = kEngines.find(config.text("distributed_type"));
  if (engine == kEngines.end()) return common;

  common["distributed_type"] = engine->first;
  for (const config::Setting& row : config::settings()) {
    const bool applies = row.group == engine->second || row.group == config::Group::parallelism;
    if (applies && !row.variable.empty() && row.type != config::Type::path &&
        config.text(row) != row.fallback) {
      common[std::string(row.key)] = config.text(row);
    }
  }
  return common;
}

/// Whether `--standalone` overrules the rest of the layout.
bool stands_alone(const Config& config, text::Strings& warnings) {
  if (!config.is_on("standalone")) return false;
  const Source source = config.source("standalone");
  if (config.integer("num_machines") > 1 && config.source("num_machines") >= source) {
    if (config.source("num_machines") > source) return false;
    throw Error(fmt::format("{} means one machine, but {} asks for more; drop one of them",
                            config.cite("standalone"), config.cite("num_machines")));
  }
  for (const char* key : {"main_process_ip", "main_process_port", "rdzv_endpoint"}) {
    if (config.source(*config::find_setting(key)) == Source::flag) {
      warnings.push_back(fmt::format("{} has no effect with {}",
                                     text::printable(config.cite(*config::find_setting(key))),
                                     config.cite("standalone")));
    }
  }
  return true;
}

void place_launcher(const Config& config, const host::Host& host, ClusterSpec& cluster) {
  cluster.launchers = cluster.machines = config.integer("num_machines");
  cluster.index = cluster.machine_rank = config.integer("machine_rank");

  // A flag that asks for other machines than the scheduler's takes the layout out of its hands.
  const auto& scheduler = host.scheduler;
  const std::pair<std::string, std::string> machines{"num_machines", config.text("num_machines")};
  if (scheduler && scheduler->task && std::ranges::count(scheduler->layout, machines) > 0) {
    cluster.launchers = scheduler->task->count;
    cluster.index = scheduler->task->index;
    cluster.first_local_rank = scheduler->task->local_index;
    cluster.local_world_size = scheduler->task->local_count;
  }
  const bool placed_by_mpirun = scheduler && scheduler->is_mpi() && config.given("mpirun_hostfile");
  cluster.echoes = placed_by_mpirun ? cluster.index > 0 : cluster.first_local_rank > 0;
  cluster.on_arrival = config.text("rdzv_backend") == "c10d";

  if (cluster.machine_rank < cluster.machines) return;
  const bool overruled = config.source("machine_rank") < config.source("num_machines");
  if (!cluster.on_arrival && !(cluster.machines == 1 && overruled)) {
    throw Error(fmt::format("{} does not fit {}: machines are numbered from 0 to {}",
                            config.cite("machine_rank"), config.cite("num_machines"),
                            cluster.machines - 1));
  }
  cluster.index = cluster.machine_rank = 0;
}

}  // namespace

ClusterSpec plan_cluster(const Config& config, const host::Host& host, text::Strings& warnings) {
  ClusterSpec cluster{.local_address = std::string(text::trim(config.text("local_addr"), "[]")),
                      .python = config.text("python"),
                      .join_timeout = config.number("rdzv_timeout"),
                      .heartbeat_timeout = config.number("heartbeat_timeout")};
  if (config.given("rdzv_id")) cluster.run_id = config.text("rdzv_id");
  if (stands_alone(config, warnings)) {
    apply_rdzv_conf(config, cluster, warnings);
    return cluster;
  }

  place_launcher(config, host, cluster);
  Endpoint place = meeting_place(config);
  cluster.hosting = cluster.on_arrival   ? Hosting::if_local
                    : cluster.index == 0 ? Hosting::always
                                         : Hosting::never;
  if (place.host.empty() && host.scheduler) {
    place.host = host.scheduler->origin;
    cluster.hosting = Hosting::if_local;
  }
  apply_rdzv_conf(config, cluster, warnings);
  if (cluster.launchers == 1) {
    cluster.port = place.port.value_or(0);
    return cluster;
  }

  if (place.host.empty()) {
    throw Error(fmt::format("{} needs a place to meet: give every machine {}",
                            config.cite("num_machines"),
                            cluster.on_arrival ? "--rdzv_endpoint HOST:PORT, naming one of them"
                                               : "--main_process_ip, the address of machine 0"));
  }
  if (place.port == 0) {
    throw Error(
        "port 0 takes any free port, which the other machines could not know; give them all the "
        "same --main_process_port, such as 29500");
  }
  for (const auto& [key, seconds] : {std::pair{"rdzv_timeout", cluster.join_timeout},
                                     std::pair{"heartbeat_timeout", cluster.heartbeat_timeout}}) {
    if (seconds <= 0)
      throw Error(config.cite(*config::find_setting(key)) + " must be a number of seconds above 0");
  }
  cluster.address = place.host;
  cluster.port = place.port.value_or(
      cluster.on_arrival && config.given("rdzv_endpoint") ? kC10dPort : kStaticPort);
  if (config.source("num_processes") >= config.source("nproc_per_node")) {
    cluster.total_ranks = config.integer("num_processes");
  }
  cluster.common = common_settings(config);
  return cluster;
}

Membership as_configured(const JobSpec& job) {
  const ClusterSpec& cluster = job.cluster;
  const bool alone = cluster.launchers == 1;
  const bool known_main = cluster.index == 0 && !cluster.local_address.empty();
  return {.world_size =
              cluster.total_ranks > 0 ? cluster.total_ranks : cluster.launchers * job.local_ranks,
          .first_rank = cluster.index * job.local_ranks,
          .machines = cluster.machines,
          .machine_rank = cluster.machine_rank,
          .first_local_rank = cluster.first_local_rank * job.local_ranks,
          .local_world_size = cluster.local_world_size.value_or(1) * job.local_ranks,
          .master_addr = known_main ? cluster.local_address : cluster.address,
          .master_port = alone ? cluster.port : 0,
          .run_id = cluster.run_id};
}

}  // namespace accel::plan
