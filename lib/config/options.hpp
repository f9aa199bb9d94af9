// A job's settings once precedence is settled: typed, and with all that was overruled left out.
// The planner reads nothing else of them, and a launcher on another host is sent them as they are.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "base/message.hpp"
#include "base/os/process.hpp"
#include "config/settings.hpp"

namespace accel::config {

/// A value that a message may have to cite as the user gave it.
template <typename Value>
struct Cited {
  Value value{};
  bool given = false;    ///< Otherwise `value` is the default.
  std::string citation;  ///< "--nnodes 4", "num_machines: 4 (cluster.yaml:3)"

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Cited, value, given, citation)
};

struct ProgramOptions {
  enum class Kind { by_name, executable, script, module, check };
  enum class Checker { any, native, python };

  Kind kind = Kind::by_name;
  text::Strings command;  ///< Empty for `accel test`, and where only the settings are checked.
  std::string python;
  std::string xla_function;
  Checker checker = Checker::any;
  double check_timeout = 0;
  bool preload = false;
  text::Strings preload_modules;

  /// True where only the settings are checked, as by `accel config validate`.
  bool is_absent() const { return command.empty() && kind != Kind::check; }

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(ProgramOptions, kind, command, python, xla_function, checker,
                                 check_timeout, preload, preload_modules)
};

/// What `distributed_type` asks for, once `--cpu` has been taken into account.
enum class Engine { unspecified, single, ddp, fsdp, deepspeed, megatron, xla };

struct DeviceOptions {
  Cited<Engine> engine;
  std::string distributed_type;  ///< As spelled in files, where it may name a vendor.
  bool cpu = false;
  std::string cpu_in_file;  ///< The citation of the config file's line that chose the CPU, if any.
  std::string needs_gpus;   ///< The citation of the setting that cannot do without GPUs, if any.
  Cited<text::Strings> gpu_ids;  ///< Empty for all of them.
  bool oversubscribe = false;
  bool virtual_local_rank = false;
  int threads = 0;  ///< Of each rank; 0 leaves it to the planner.
  bool pin = false;
  std::string numa_binding;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(DeviceOptions, engine, distributed_type, cpu, cpu_in_file,
                                 needs_gpus, gpu_ids, oversubscribe, virtual_local_rank, threads,
                                 pin, numa_binding)
};

/// Both counts are given only if they are equally binding.
struct RankOptions {
  Cited<int> total;
  Cited<int> per_machine;  ///< 0 if it is given as a word.
  std::string word;        ///< "auto", "cpu", "gpu" or "xpu"
  /// Whether Engine::single means one process despite `total`.
  bool single_overrules_total = false;
  bool always_distributed = false;  ///< Whether even a lone process gets a rank's variables.
  std::string role;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(RankOptions, total, per_machine, word, single_overrules_total,
                                 always_distributed, role)
};

/// Which launcher hosts the store through which they meet.
enum class Hosting { by_rank, never, if_local, always };

/// This launcher's place where a scheduler starts more launchers than there are machines.
struct Task {
  int index = 0;
  int count = 0;        ///< 0 where there is no such scheduler.
  int local_index = 0;  ///< Among the tasks on this machine.
  int local_count = 1;
  int local_cores = 0;  ///< That those tasks have between them; 0 if the scheduler does not say.

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Task, index, count, local_index, local_count, local_cores)
};

/// What started this launcher, if another accel did.
enum class Via { user, ssh, mpirun };

struct MachineOptions {
  Cited<int> count{1};      ///< At most.
  int min_machines = 0;     ///< 0 unless the count is a range.
  int fixed_launchers = 0;  ///< How many launchers were started, if no other can come later.
  double last_call = 30;
  Cited<int> rank;
  Task task;
  Via via = Via::user;
  bool c10d = false;
  std::string address;  ///< Where the launchers meet; empty if nobody said.
  Cited<int> port;
  std::string endpoint;  ///< `rdzv_endpoint`, which the two above take into account.
  std::string local_address;
  Hosting hosting = Hosting::by_rank;
  std::string run_id;
  Cited<double> join_timeout;
  Cited<double> heartbeat_timeout;
  /// The settings that make ranks hang, or train differently, when machines differ on them.
  std::map<std::string, std::string> common;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(MachineOptions, count, min_machines, fixed_launchers, last_call,
                                 rank, task, via, c10d, address, port, endpoint, local_address,
                                 hosting, run_id, join_timeout, heartbeat_timeout, common)
};

/// The hosts that the job is to be started on. The launchers there are not sent this.
struct HostOptions {
  enum class Kind { none, list, hostfile, mpirun_hostfile };

  Kind kind = Kind::none;
  Cited<text::Strings> names;  ///< The hosts, or the one path of their file.
  bool by_hand = false;        ///< The user starts each machine, and the file only gives its slots.
  Cited<std::string> filter;   ///< DeepSpeed's
  bool filter_excludes = false;
  bool ranks_limit_slots = false;  ///< Whether the counts of ranks are as binding as the hosts.
  bool machines_must_fit = false;  ///< The same for the count of machines.
  text::Strings variables;         ///< Those that travel besides the usual ones.
};

/// Variables by which settings reach accelerate's library in the workers.
struct Exports {
  Environment given;
  Environment defaults;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Exports, given, defaults)
};

struct VariableOptions {
  Exports settings;
  Exports parallelism;  ///< These apply only to a job on several GPUs.
  text::Strings parallelism_flags;
  Environment users;
  Cited<std::string> deepspeed_json;
  std::string precision;

  /// What the ranks inherit: the launcher's environment, with the user's variables over it.
  Environment over(const Environment& inherited) const {
    Environment all = users;
    all.insert(inherited.begin(), inherited.end());
    return all;
  }

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(VariableOptions, settings, parallelism, parallelism_flags, users,
                                 deepspeed_json, precision)
};

struct OutputOptions {
  static constexpr int kStdout = 1, kStderr = 2, kEveryRank = -1, kNoRank = -1;
  using Streams = std::map<int, int>;  ///< By local rank, the sum of the streams that are chosen.

  std::string log_dir;
  std::string prefix_template;
  bool prefix_all = false;
  Streams tee;
  Streams redirects;
  std::vector<int> shown_ranks;  ///< Empty for all.
  text::Strings stdout_filters;  ///< Lines with any of these also go to a file of their own.
  text::Strings stderr_filters;
  Cited<int> stdin_rank;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(OutputOptions, log_dir, prefix_template, prefix_all, tee,
                                 redirects, shown_ranks, stdout_filters, stderr_filters, stdin_rank)
};

struct SupervisionOptions {
  int max_restarts = 0;
  double shutdown_timeout = 30;
  double hang_timeout = 0;        ///< 0 waits for ever.
  std::vector<int> stop_signals;  ///< Other signals are only passed on.
  double failure_grace = 0;
  double hang_warning = 0;  ///< 0 never warns.
  std::string health_check;
  std::string on_failure;
  double hook_timeout = 0;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(SupervisionOptions, max_restarts, shutdown_timeout, hang_timeout,
                                 stop_signals, failure_grace, hang_warning, health_check,
                                 on_failure, hook_timeout)
};

struct Options {
  Dialect dialect = Dialect::accelerate;
  std::string file;  ///< The config file, if there was one.
  bool dry_run = false;
  log::Level log_level = log::Level::info;
  ProgramOptions program;
  DeviceOptions devices;
  RankOptions ranks;
  MachineOptions machines;
  HostOptions hosts;
  VariableOptions variables;
  OutputOptions output;
  SupervisionOptions supervision;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Options, dialect, file, log_level, program, devices, ranks,
                                 machines, variables, output, supervision)
};

}  // namespace accel::config
