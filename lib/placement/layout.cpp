#include "placement/layout.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <initializer_list>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/os/error.hpp"
#include "base/os/fd.hpp"
#include "placement/hosts.hpp"
#include "rendezvous/messages.hpp"
#include "rendezvous/network.hpp"

namespace accel::placement {
namespace {

using config::Config;
using config::Source;

constexpr auto kInclude = "deepspeed_inclusion_filter";
constexpr auto kExclude = "deepspeed_exclusion_filter";

/// Runs the accel at the same path as here, or else the one on the host's PATH. Any login shell
/// can pass this line on to sh.
constexpr auto kFindAccel =
    R"(for a in "$0" accel; do command -v "$a" >/dev/null && exec "$a" {}; done; exit 127)";

void drop(Config& settings, std::initializer_list<std::string_view> keys) {
  Config kept;
  kept.dialect = settings.dialect;
  for (const config::Entry& entry : settings.entries()) {
    if (std::ranges::count(keys, entry.setting->key) > 0) continue;
    kept.set(entry.setting, entry.items, entry.origin);
  }
  settings = std::move(kept);
}

/// Sets a value that nothing overrules, and that messages cite as its flag.
void decide(Config& settings, const std::string& key, const std::string& value) {
  if (key == "nproc_per_node" || key == "rdzv_endpoint" || key == "rdzv_id") {
    settings.dialect = config::Dialect::torchrun;
  }
  settings.set(*config::find_setting(key), {value}, {Source::flag, "--" + key});
}

std::string where(const Config& config, const std::string& key) {
  return config.get(*config::find_setting(key)).origin.where;
}

bool uses_deepspeed_hostfile(const Config& config) {
  const bool several =
      config.integer("num_machines") > 1 || config.source("deepspeed_hostfile") == Source::flag;
  return config.text("distributed_type") == "DEEPSPEED" && several &&
         config.text("deepspeed_multinode_launcher") != "standard";
}

/// The setting that names the job's hosts: the one from the strongest source.
std::optional<std::string> naming_key(const Config& config, const host::Host& host) {
  text::Strings keys{"hosts", "hostfile"};
  if (uses_deepspeed_hostfile(config)) keys.emplace_back("deepspeed_hostfile");
  if (!host.scheduler || !host.scheduler->is_mpi()) keys.emplace_back("mpirun_hostfile");
  std::erase_if(keys, [&](const std::string& key) {
    return config.text(*config::find_setting(key)).empty();
  });
  if (keys.empty()) return std::nullopt;
  std::ranges::stable_sort(keys, std::greater(), [&](const auto& key) {
    return config.source(*config::find_setting(key));
  });

  const Source source = config.source(*config::find_setting(keys.front()));
  const auto clash = [&](const std::string& other) {
    return Error(fmt::format("{} and {} both say where the job runs; drop one of them",
                             text::printable(config.cite(*config::find_setting(keys.front()))),
                             text::printable(other)));
  };
  if (keys.size() > 1 && config.source(*config::find_setting(keys[1])) == source)
    throw clash(config.cite(*config::find_setting(keys[1])));

  // A scheduler's layout, or a flag for one machine, overrules the hosts of a file.
  const bool scheduled = host.scheduler && !host.scheduler->layout.empty();
  if (source == Source::flag) {
    if (scheduled) throw clash(host.scheduler->name + ", which started this launcher,");
    if (config.is_on("standalone") && config.source("standalone") == source) {
      throw clash("--standalone");
    }
    return keys.front();
  }
  const bool one_machine =
      config.source("num_machines") == Source::flag && config.integer("num_machines") == 1;
  if (scheduled || one_machine || config.is_on("standalone")) return std::nullopt;
  return keys.front();
}

Targets read_targets(const Config& config, const std::string& key) {
  if (key == "hosts")
    return parse_hosts(config.list(*config::find_setting(key)), where(config, key));
  const auto text = read_file(config.text(*config::find_setting(key)));
  if (!text) {
    const std::string cause = errno_text();
    throw Error(fmt::format("cannot read {}: {}",
                            text::printable(config.cite(*config::find_setting(key))), cause));
  }
  return parse_hostfile(*text, config.text(*config::find_setting(key)));
}

Targets filter(const Targets& targets, const Config& config) {
  const bool includes = !config.text(*config::find_setting(kInclude)).empty();
  const bool excludes = !config.text(*config::find_setting(kExclude)).empty();
  if (includes && excludes &&
      config.source(*config::find_setting(kInclude)) ==
          config.source(*config::find_setting(kExclude))) {
    throw Error(fmt::format("{} and {} cannot be used together; keep one of them",
                            text::printable(config.cite(*config::find_setting(kInclude))),
                            text::printable(config.cite(*config::find_setting(kExclude)))));
  }
  if (includes && (!excludes || config.source(*config::find_setting(kInclude)) >
                                    config.source(*config::find_setting(kExclude)))) {
    return include(targets, config.text(*config::find_setting(kInclude)), where(config, kInclude));
  }
  return excludes ? exclude(targets, config.text(*config::find_setting(kExclude)),
                            where(config, kExclude))
                  : targets;
}

/// Takes fewer than all slots where the settings ask for fewer ranks.
void fit_slots(Targets& targets, const Config& config, const std::string& key) {
  const auto uncounted = [](const Target& target) { return target.slots.empty(); };
  if (std::ranges::any_of(targets, uncounted)) return;
  const auto asked = [&](const char* count) {
    return config.source(*config::find_setting(count)) >= config.source(*config::find_setting(key));
  };
  const auto hosts = std::ssize(targets);
  std::int64_t slots = 0;
  for (const Target& target : targets) slots += std::ssize(target.slots);

  const char* count = asked("nproc_per_node") ? "nproc_per_node" : "num_processes";
  const bool total = count == std::string_view("num_processes");
  const int number = config.integer(*config::find_setting(count));
  if (!asked(count) || number == 0 || (total && number == slots)) return;
  const std::size_t each = total ? number / hosts : number;
  const bool fits = std::ranges::all_of(
      targets, [&](const Target& target) { return each <= target.slots.size(); });
  if (!fits || (total && number % hosts != 0)) {
    throw Error(fmt::format("{} does not fit the {} of {}; leave it out to use every slot",
                            config.cite(*config::find_setting(count)), text::count(slots, "slot"),
                            text::count(hosts, "host")));
  }
  for (Target& target : targets) target.slots.resize(each);
}

void mention_overruled_counts(const Targets& targets, const Config& config,
                              text::Strings& warnings) {
  int total = 0;
  bool all_as_asked = true;
  for (const Target& target : targets) {
    const int slots = static_cast<int>(target.slots.size());
    total += slots;
    all_as_asked &= slots == 0 || slots == config.integer("nproc_per_node");
  }
  const auto mention = [&](const char* count) {
    if (config.source(*config::find_setting(count)) != Source::flag) return;
    warnings.push_back(config.cite(*config::find_setting(count)) +
                       " is overruled by the hosts' slots");
  };
  if (!all_as_asked) mention("nproc_per_node");
  if (total > 0 && total != config.integer("num_processes")) mention("num_processes");
}

Request request_for(Request request, const Targets& targets, std::size_t index) {
  Config& settings = request.settings;
  decide(settings, "num_machines", std::to_string(targets.size()));
  decide(settings, "machine_rank", std::to_string(index));
  const std::vector<int>& slots = targets[index].slots;
  if (slots.empty()) return request;

  decide(settings, "nproc_per_node", std::to_string(slots.size()));
  if (slots.back() >= std::ssize(slots)) {
    decide(settings, "gpu_ids", fmt::format("{}", fmt::join(slots, ",")));
  }
  return request;
}

text::Strings ssh_command(const Target& target, const Config& config, const host::Host& host) {
  if (target.name == "localhost" || target.name == host.name) {
    return {host.accel, std::string(kPlacedArgument)};
  }
  const double third = std::clamp(std::ceil(config.number("heartbeat_timeout") / 3), 1.0, 3600.0);
  const std::string find_accel = fmt::format(fmt::runtime(kFindAccel), kPlacedArgument);
  return {"ssh",
          "-T",
          "-oBatchMode=yes",
          "-oConnectTimeout=10",
          fmt::format("-oServerAliveInterval={:.0f}", third),
          "-oServerAliveCountMax=3",
          "--",
          target.name,
          fmt::format("exec sh -c {} {}", text::shell_quote(find_accel),
                      text::shell_quote(host.accel))};
}

Layout through_ssh(Request request, const std::string& key, const host::Host& host,
                   text::Strings& warnings) {
  const Config config = request.settings;
  const Targets listed = read_targets(config, key);
  Targets targets = filter(listed, config);
  // As in accelerate, a filter alone says how many ranks there are.
  const bool filtered = targets != listed;
  if (!filtered) fit_slots(targets, config, key);
  mention_overruled_counts(targets, config, warnings);
  if (!filtered && config.source("num_machines") == Source::flag &&
      config.integer("num_machines") != std::ssize(targets)) {
    throw Error(fmt::format("{} does not fit the {} of {}; leave it out",
                            config.cite("num_machines"), text::count(std::ssize(targets), "host"),
                            text::printable(config.cite(*config::find_setting(key)))));
  }

  Config& settings = request.settings;
  drop(settings, {"hosts", "hostfile", "mpirun_hostfile", "standalone", "local_addr"});
  if (std::ranges::any_of(targets, [](const Target& target) { return !target.slots.empty(); })) {
    drop(settings, {"num_processes"});
  }
  // A meeting place from a weaker source than the hosts is that of other machines.
  for (const char* place : {"main_process_ip", "main_process_port", "rdzv_endpoint"}) {
    if (config.source(*config::find_setting(place)) < config.source(*config::find_setting(key)))
      drop(settings, {place});
  }

  if (key == "deepspeed_hostfile" && config.text("deepspeed_multinode_launcher") == "nossh") {
    const std::size_t index = config.integer("machine_rank");
    if (index >= targets.size()) {
      throw Error(fmt::format("{} is beyond the hostfile's {}", config.cite("machine_rank"),
                              text::count(std::ssize(targets), "host")));
    }
    if (!settings.given("main_process_ip")) decide(settings, "main_process_ip", targets[0].host());
    return {Engine::by_hand, {{.request = request_for(request, targets, index)}}};
  }

  if (!settings.given("rdzv_id")) decide(settings, "rdzv_id", rendezvous::make_token());
  Layout layout;
  for (std::size_t index = 0; index < targets.size(); ++index) {
    layout.launchers.push_back({targets[index].name, ssh_command(targets[index], config, host),
                                request_for(request, targets, index)});
  }
  return layout;
}

/// Open MPI, and the Hydra of MPICH, Intel MPI and MVAPICH, spell their options differently.
bool is_open_mpi(const std::string& mpirun) {
  std::error_code error;
  const auto path = std::filesystem::canonical(mpirun, error);
  return error || (!text::contains(path.filename().native(), "hydra") &&
                   is_executable(path.parent_path() / "ompi_info"));
}

/// As in accelerate, every rank is one of MPI's tasks.
Layout through_mpirun(Request request, const host::Host& host, text::Strings& warnings) {
  const Config config = request.settings;
  const std::string hostfile = config.text("mpirun_hostfile");
  if (host.file_kind(hostfile) == host::FileKind::missing) {
    const std::string fault = text::printable(config.cite("mpirun_hostfile")) + " does not exist";
    if (!config.is_on("dry_run")) throw Error(fault);
    warnings.push_back(fault);
  }
  const int machines = config.integer("num_machines");
  int each = config.integer("nproc_per_node");
  int total = config.integer("num_processes");
  if (each > 0 && config.source("nproc_per_node") >= config.source("num_processes")) {
    total = config.given("num_machines") ? each * machines : 0;
  } else if (total % machines != 0) {
    throw Error(fmt::format("{} cannot be shared evenly by {}", config.cite("num_processes"),
                            config.cite("num_machines")));
  } else {
    each = config.given("num_machines") ? total / machines : 0;
  }

  std::string mpirun = find_on_path("mpirun", host.environment).value_or("");
  if (mpirun.empty()) mpirun = find_on_path("mpiexec", host.environment).value_or("mpirun");
  const bool open_mpi = is_open_mpi(mpirun);
  text::Strings argv{mpirun, open_mpi ? "--hostfile" : "-f", hostfile};
  if (total > 0) argv.insert(argv.end(), {"-n", std::to_string(total)});
  if (each > 0) argv.insert(argv.end(), {open_mpi ? "-N" : "-ppn", std::to_string(each)});
  if (open_mpi) argv.insert(argv.end(), {"--quiet", "--bind-to", "none", "-x", kRequestVariable});
  argv.insert(argv.end(), {host.accel, std::string(kPlacedArgument)});

  // The tasks take their layout from MPI, but not their meeting place, which MPI does not know.
  Config& settings = request.settings;
  drop(settings, {"num_machines", "machine_rank", "num_processes", "nproc_per_node", "local_addr"});
  decide(settings, "nproc_per_node", "1");
  if (config.given("main_process_port")) {
    decide(settings, "main_process_port", config.text("main_process_port"));
  }
  if (!config.given("main_process_ip") || rendezvous::is_loopback(config.text("main_process_ip"))) {
    drop(settings, {"main_process_ip"});
    const text::Strings lines = text::split(read_file(hostfile).value_or(""), "\r\n");
    for (const std::string& line : lines) {
      const text::Strings words = text::split(line.substr(0, line.find('#')), " \t");
      if (words.empty()) continue;
      const std::string first = parse_hosts({words[0]}, hostfile).front().host();
      if (first != "localhost") settings.set("main_process_ip", {first}, {Source::file, hostfile});
      break;
    }
  }
  return {Engine::mpirun, {{"mpirun", argv, request}}};
}

void mention_idle_flags(const Config& config, const std::optional<std::string>& key,
                        text::Strings& warnings) {
  const auto mention = [&](const char* flag, std::string_view why) {
    if (config.source(*config::find_setting(flag)) != Source::flag) return;
    warnings.push_back(fmt::format("{} has no effect {}", where(config, flag), why));
  };
  if (!uses_deepspeed_hostfile(config)) {
    mention("deepspeed_hostfile", "without DeepSpeed, or with its standard launcher");
  }
  if (!key || key == "mpirun_hostfile") {
    for (const char* flag : {kInclude, kExclude}) mention(flag, "without a hostfile for ssh");
  }
  if (key && config.text("deepspeed_multinode_launcher") != "nossh") {
    for (const char* flag : {"machine_rank", "local_addr", "stdin_rank"}) {
      mention(flag, "when accel starts the job on its hosts");
    }
  }
}

}  // namespace

std::optional<Layout> lay_out(const Request& request, const host::Host& host,
                              text::Strings& warnings) {
  const auto key = naming_key(request.settings, host);
  mention_idle_flags(request.settings, key, warnings);
  if (!key) return std::nullopt;

  Request travelling = request;
  travelling.folder = host.working_folder;
  travelling.variables = travelling_variables(host.environment, request.settings);
  return key == "mpirun_hostfile" ? through_mpirun(travelling, host, warnings)
                                  : through_ssh(travelling, *key, host, warnings);
}

Command command_of(const Launcher& launcher, const host::Host& host) {
  Command command{launcher.argv, host.environment};
  std::string& program = command.argv.front();
  if (text::contains(program, "/")) return command;
  const auto path = find_on_path(program, host.environment);
  if (!path) {
    throw Error(fmt::format("cannot start the job on its hosts: {} is not on PATH", program),
                kExitNotFound);
  }
  program = *path;
  return command;
}

void choose_meeting_place(Layout& layout, const std::vector<Whereabouts>& hosts) {
  const auto is_here = [](const Whereabouts& host) {
    return host.server_address.empty() || rendezvous::is_loopback(host.server_address);
  };
  // A name that ssh takes may be an alias, so the address is the one that sshd saw. If the first
  // host is this machine, it is the one from which another host was reached.
  std::string address = hosts.front().server_address;
  if (is_here(hosts.front())) {
    const auto other = std::ranges::find_if_not(hosts, is_here);
    address = other == hosts.end() ? "127.0.0.1" : other->client_address;
  }
  for (Launcher& launcher : layout.launchers) {
    Config& settings = launcher.request.settings;
    if (hosts.size() == 1 || settings.given("rdzv_endpoint")) continue;
    if (!settings.given("main_process_ip")) decide(settings, "main_process_ip", address);
    if (settings.integer("main_process_port") == 0) {
      decide(settings, "main_process_port", std::to_string(hosts.front().free_port));
    }
  }
}

}  // namespace accel::placement
