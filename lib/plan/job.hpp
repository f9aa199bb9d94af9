// What planning produces. All of it is plain data.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/os/process.hpp"
#include "base/text.hpp"
#include "plan/cluster.hpp"

namespace accel::plan {

enum class DeviceKind { cpu, accelerator, xla };

struct Devices {
  DeviceKind kind = DeviceKind::cpu;
  std::string label = "CPU";  ///< "GPU", "XPU"
  std::string variable;       ///< The vendor's CUDA_VISIBLE_DEVICES.
  /// The devices that the job may use, as entries of that variable. None if that is unknown.
  std::optional<text::Strings> visible;
  bool narrowed = false;  ///< Whether `gpu_ids` chose among them.

  /// The entry that a local rank uses.
  std::string of(int local_rank) const;
};

/// What becomes of one output stream of one rank.
struct Route {
  bool show = true;
  bool log = false;
  bool prefix = false;
};

struct OutputSpec {
  std::string log_dir;
  std::string prefix_template;
  std::vector<Route> stdout_routes;  ///< For each of this launcher's ranks.
  std::vector<Route> stderr_routes;
  text::Strings
      stdout_filters;  ///< Lines with any of these are also logged to a file of their own.
  text::Strings stderr_filters;
  std::optional<int> stdin_rank;
};

struct Supervision {
  int max_restarts = 0;
  double shutdown_timeout = 30;
  double hang_timeout = 0;        ///< 0 waits for ever.
  std::vector<int> stop_signals;  ///< Other signals are only passed on.
};

/// A job as this launcher sees it before it meets any other.
struct JobSpec {
  text::Strings argv;
  bool python = false;
  Devices devices;
  int local_ranks = 1;  ///< The processes that this launcher starts.
  /// False for a plain run, whose one process gets no rank variables.
  bool distributed = false;
  bool virtual_local_rank = false;
  std::string role;
  std::string host_name;
  Environment variables;               ///< What accel sets for every rank.
  std::vector<std::vector<int>> cpus;  ///< For each local rank, if ranks are pinned.
  ClusterSpec cluster;
  OutputSpec output;
  Supervision supervision;
  std::string summary;  ///< "2 machines × 4 ranks, GPU, bf16"
  text::Strings warnings;
};

/// Where this launcher's ranks stand in one attempt.
struct Membership {
  int attempt = 0;
  int world_size = 1;
  int first_rank = 0;
  int machines = 1;
  int machine_rank = 0;
  /// A scheduler may start several launchers on one machine, which then share its local ranks.
  int first_local_rank = 0;
  int local_world_size = 1;
  std::string master_addr = "127.0.0.1";
  int master_port = 0;    ///< Of the workers' store; 0 if only a real run can know it.
  std::string interface;  ///< The one that routes to the main machine; empty on one machine.
  std::string run_id = "none";
};

struct RankPlan {
  int rank = 0;
  int local_rank = 0;
  std::string device;  ///< "CPU", "GPU 1"
  text::Strings argv;
  Environment variables;  ///< What accel sets, over the environment that it inherited.
  std::vector<int> cpus;
  std::string prefix;
};

struct LaunchPlan {
  std::vector<RankPlan> ranks;
  text::Strings unset;  ///< Inherited variables that must not reach the ranks.
};

}  // namespace accel::plan
