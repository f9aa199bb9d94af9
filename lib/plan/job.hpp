// The plain data that planning produces: the job, its devices and machines, and each rank's
// command.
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

/// The devices that this launcher's ranks use.
struct Devices {
  DeviceKind kind = DeviceKind::cpu;
  std::string label = "CPU";  ///< For messages, such as "GPU" or "XPU".
  std::string variable;       ///< CUDA_VISIBLE_DEVICES, or another vendor's equivalent.
  /// The devices that the job may use, spelled as entries of `variable`; nullopt if they are
  /// unknown.
  std::optional<text::Strings> visible;
  /// True if accel must set `variable` so that the ranks see only `visible`.
  bool narrowed = false;
  /// A machine-wide identity of each visible device, such as its UUID. Set only if a scheduler
  /// starts several launchers (tasks) on a machine, which compare these to share out the devices.
  text::Strings identities;
  bool exclusive = false;  ///< True if two ranks on the same device are certainly a mistake.
  /// Maps the identity of each device that this launcher could open, visible or not, to its entry
  /// in `variable`. Like `identities`, it is set only for a launcher that is a scheduler's task.
  std::map<std::string, std::string> openable;

  /// Returns the visible device at index `place`, wrapping round if there are fewer devices.
  std::string of(int place) const;
};

/// How the job is spread over machines, and where their launchers rendezvous.
struct ClusterSpec {
  int launchers = 1;  ///< The most launchers that can run ranks at the same time.
  int min_machines = 1;
  /// The number of launchers, including spares that wait to replace a failed one, if they were all
  /// started together so that none can join later; otherwise 0.
  int fixed_launchers = 0;
  /// This launcher's index. With `--rdzv_backend c10d` it is only a preference, because the indices
  /// are handed out when the launchers connect.
  int index = 0;
  int machine_rank = 0;
  /// This field and the next are set when a scheduler starts one launcher for each rank.
  int first_local_rank = 0;
  std::optional<int> local_world_size;
  /// True if this launcher leaves its messages out, because another launcher prints the same
  /// messages to the same console.
  bool silent = false;

  std::string address = "127.0.0.1";  ///< Host name or IP address of the rendezvous endpoint.
  /// The port on which the launchers find one another. With only one launcher, this is the wanted
  /// MASTER_PORT instead, and 0 means any free port.
  int port = 0;
  config::Hosting hosting = config::Hosting::always;
  std::string run_id;  ///< Keeps this job's launchers from joining another job's rendezvous.

  /// True if the job may have other launchers.
  bool has_peers() const { return launchers > 1 || fixed_launchers > 1; }
};

/// The plan for this launcher's part of the job, as far as it is known before the launcher has
/// connected to the others. Membership holds the rest.
struct JobSpec {
  config::Options options;
  text::Strings argv;
  std::string python;  ///< The Python that accel chose to run the program; empty if it needs none.
  /// True if `argv` is Python running the user's script or module directly.
  bool can_preload = false;
  Devices devices;
  int local_ranks = 1;  ///< The number of processes that this launcher starts.
  /// False for a single plain process, which gets no variables such as RANK.
  bool distributed = false;
  bool virtual_local_rank = false;
  std::string host_name;
  /// The folder that is put first on PYTHONPATH to load accel's monitoring code (the observer) into
  /// Python ranks. Empty if ranks are not observed.
  std::string observer_folder;
  /// The folder with the code of the Python process that forks the ranks under --preload. Empty if
  /// ranks are started with exec.
  std::string fork_server_folder;
  Environment variables;  ///< The variables that accel sets for every rank.
  /// The CPUs of each local rank; empty if ranks are not pinned.
  std::vector<std::vector<int>> cpus;
  ClusterSpec cluster;
  std::string summary;  ///< One line for the user, such as "2 machines × 4 ranks, GPU, bf16".
  bool nccl_chooses_interface = false;
  /// Set if this launcher cannot run its ranks, and joins the rendezvous only to give the other
  /// launchers this error.
  std::optional<Error> refusal;
};

/// One host from `--hosts` or a hostfile.
struct HostEntry {
  /// HOST or USER@HOST. It never starts with '-', so ssh cannot take it for an option.
  std::string name;
  std::vector<int> slots;  ///< The numbers of the devices to use; empty if the list does not say.

  /// Returns the name without "USER@".
  std::string host() const { return name.substr(name.rfind('@') + 1); }
  bool operator==(const HostEntry&) const = default;
};

/// What accel sends to a launcher that it starts on another host. None of this data passes through
/// a shell.
struct RemoteJob {
  config::Options options;
  std::string folder;
  Environment variables;
  /// Random for each job. It marks accel's messages, so that the job's output cannot pass for them.
  std::string token;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(RemoteJob, options, folder, variables, token)
};

/// The plan for starting other launchers: one on each host through ssh, or all through one mpirun.
struct Placement {
  struct Launcher {
    HostEntry host;
    text::Strings argv;  ///< The first word is a path, or a name to look up on PATH.
  };

  RemoteJob shared;
  std::vector<Launcher> launchers;

  /// Returns `shared` with the machine rank and the slots of one launcher filled in.
  RemoteJob job_of(std::size_t launcher) const;
};

/// Where this launcher's ranks stand in the whole job. The launchers agree on this anew for each
/// attempt, that is, each time they start the ranks.
struct Membership {
  int attempt = 0;
  /// The number of restarts so far. It may be lower than `attempt`, because starting the ranks
  /// again only to add machines does not count.
  int restarts = 0;
  int world_size = 1;
  int first_rank = 0;
  int machines = 1;
  int machine_rank = 0;
  /// A scheduler may start several launchers on one machine, which then share its local ranks.
  int first_local_rank = 0;
  int local_world_size = 1;
  std::string master_addr;
  int master_port = 0;  ///< The ranks' MASTER_PORT; 0 if only a real run can know it.
  /// The network interface that reaches the main machine; empty for a job on one machine.
  std::string interface;
  /// If a scheduler started several launchers on this machine: for each rank of this launcher, the
  /// index of its device in `Devices::visible`.
  std::vector<int> devices;
  /// If a scheduler started several launchers on this machine: the identity, such as the UUID, of
  /// the device of every rank on the machine.
  text::Strings machine_devices;
};

/// Whether one output stream of a rank is shown, logged and prefixed.
struct Route {
  bool show = true;
  bool log = false;
  bool prefix = false;
};

/// Everything needed to start one rank.
struct RankPlan {
  int rank = 0;
  int local_rank = 0;
  std::string device;  ///< For messages, such as "CPU" or "GPU 1".
  text::Strings argv;
  Environment variables;  ///< The variables that accel sets on top of the inherited environment.
  std::vector<int> cpus;
  std::string prefix;
  Route out;
  Route err;
};

/// How to start the fork server, from which ranks are forked under --preload. It is set up like the
/// first local rank.
struct ForkServerPlan {
  std::string script;  ///< The Python script that starts the fork server.
  text::Strings argv;
  Environment environment;  ///< The fork server's complete environment.
  /// Names of the variables left out of `environment`, because they differ between ranks or
  /// attempts.
  text::Strings rank_variables;
  std::vector<int> cpus;
  text::Strings modules;  ///< Modules to import in addition to the program's own imports.
  Route out;
  Route err;
};

}  // namespace accel::plan
