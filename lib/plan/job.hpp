// What planning produces. All of it is plain data.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/os/error.hpp"
#include "base/os/process.hpp"
#include "base/text.hpp"
#include "config/options.hpp"

namespace accel::plan {

enum class DeviceKind { cpu, accelerator, xla };

struct Devices {
  DeviceKind kind = DeviceKind::cpu;
  std::string label = "CPU";  ///< "GPU", "XPU"
  std::string variable;       ///< The vendor's CUDA_VISIBLE_DEVICES.
  /// The devices that the job may use, as entries of that variable. None if that is unknown.
  std::optional<text::Strings> visible;
  bool narrowed = false;  ///< Whether the ranks need the variable set, to see just those.
  /// What tells each of them from those that another task sees. Empty if nothing is known of them.
  text::Strings identities;
  bool exclusive = false;  ///< Whether two ranks on one of them are certain to be a mistake.
  /// For a scheduler's task, the entry of each device that it could open, by the device's identity.
  std::map<std::string, std::string> openable;

  /// The entry at this place, going round if there are too few.
  std::string of(int place) const;
};

/// How the job is spread over machines, and where their launchers meet.
struct ClusterSpec {
  int launchers = 1;  ///< In one attempt, at most.
  int min_machines = 1;
  int fixed_launchers = 0;  ///< How many were started, spares included, if no other can come later.
  int index = 0;            ///< This launcher's place among them. With c10d it is only a wish.
  int machine_rank = 0;
  /// Set where a scheduler starts one launcher for each rank.
  int first_local_rank = 0;
  std::optional<int> local_world_size;
  /// Whether another launcher, which writes to the same console, says all that this one would.
  bool silent = false;

  std::string address = "127.0.0.1";  ///< Where the launchers meet: a name or a number.
  /// The port there. For one launcher, the one wanted for the workers' store, or 0 for any.
  int port = 0;
  config::Hosting hosting = config::Hosting::always;
  std::string job_id;  ///< Keeps this job's launchers apart from those of others.

  /// Whether there may be other launchers.
  bool has_peers() const { return launchers > 1 || fixed_launchers > 1; }
};

/// A job as this launcher sees it before it meets any other.
struct JobSpec {
  config::Options options;
  text::Strings argv;
  bool can_preload = false;  ///< Whether `argv` has Python run the user's program itself.
  Devices devices;
  int local_ranks = 1;  ///< The processes that this launcher starts.
  /// False for a plain run, whose one process gets no rank variables.
  bool distributed = false;
  bool virtual_local_rank = false;
  std::string host_name;
  std::string observer_folder;     ///< Goes first on PYTHONPATH. Empty if ranks are not observed.
  std::string fork_server_folder;  ///< Empty if ranks are executed, and not forked.
  Environment variables;           ///< What accel sets for every rank.
  std::vector<std::vector<int>> cpus;  ///< For each local rank, if ranks are pinned.
  ClusterSpec cluster;
  std::string summary;  ///< "2 machines × 4 ranks, GPU, bf16"
  bool nccl_chooses_interface = false;
  /// Set if this launcher starts nothing, and meets the others only to tell them why.
  std::optional<Error> refusal;
};

/// A host, as a list or a hostfile names it.
struct HostEntry {
  std::string name;        ///< As ssh takes it, perhaps with a user. Never an option.
  std::vector<int> slots;  ///< The numbers of the devices to use; none if the list does not say.

  /// The name without its user.
  std::string host() const { return name.substr(name.rfind('@') + 1); }
  bool operator==(const HostEntry&) const = default;
};

/// What a launcher that accel starts is sent. None of it passes through a shell.
struct RemoteJob {
  config::Options options;
  std::string folder;
  Environment variables;
  std::string token;  ///< Drawn for each job.

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(RemoteJob, options, folder, variables, token)
};

/// A job whose launchers this one starts: one on each host through ssh, or all through one mpirun.
struct Placement {
  struct Launcher {
    HostEntry host;
    text::Strings argv;  ///< The first is a name to look up on PATH, or a path.
  };

  RemoteJob shared;
  std::vector<Launcher> launchers;

  RemoteJob job_of(std::size_t launcher) const;
};

/// Where this launcher's ranks stand in one attempt.
struct Membership {
  int attempt = 0;
  int restarts = 0;  ///< Fewer, since an attempt that only takes machines in costs none.
  int world_size = 1;
  int first_rank = 0;
  int machines = 1;
  int machine_rank = 0;
  /// A scheduler may start several launchers on one machine, which then share its local ranks.
  int first_local_rank = 0;
  int local_world_size = 1;
  std::string master_addr;
  int master_port = 0;    ///< Of the workers' store; 0 if only a real run can know it.
  std::string interface;  ///< The one that routes to the main machine; empty on one machine.
  /// For each rank of a scheduler's task, the place of its device among the visible ones.
  std::vector<int> devices;
  /// For a scheduler's task, the identity of the device of each rank on its machine.
  text::Strings machine_devices;
};

/// What becomes of one output stream of one rank.
struct Route {
  bool show = true;
  bool log = false;
  bool prefix = false;
};

struct RankPlan {
  int rank = 0;
  int local_rank = 0;
  std::string device;  ///< "CPU", "GPU 1"
  text::Strings argv;
  Environment variables;  ///< What accel sets, over the environment that it inherited.
  std::vector<int> cpus;
  std::string prefix;
  Route out;
  Route err;
};

/// The process from which ranks are forked. It starts as the first of them would.
struct ForkServerPlan {
  std::string script;  ///< Starts it.
  text::Strings argv;
  Environment environment;  ///< All of it.
  /// Those that it lacks, since they differ between ranks or attempts.
  text::Strings rank_variables;
  std::vector<int> cpus;
  text::Strings modules;  ///< To import besides those that the program does.
  Route out;
  Route err;
};

}  // namespace accel::plan
