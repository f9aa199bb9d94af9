// How the job is spread over machines, and where their launchers meet.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/text.hpp"
#include "config/config.hpp"
#include "host/host.hpp"

namespace accel::plan {

struct JobSpec;
struct Membership;

/// Which launcher hosts the store through which they meet.
enum class Hosting { never, if_local, always };

struct ClusterSpec {
  int launchers = 1;
  int index = 0;  ///< This launcher's place among them.
  /// Whether places are handed out when the launchers meet, so that `index` is only a wish.
  bool on_arrival = false;
  int machines = 1;
  int machine_rank = 0;
  /// Set where a scheduler starts one launcher for each rank.
  int first_local_rank = 0;
  std::optional<int> local_world_size;
  /// Whether another launcher, which writes to the same console, says all that this one would.
  bool echoes = false;

  std::string address = "127.0.0.1";  ///< Where the launchers meet: a name or a number.
  /// The port there. For one launcher, the one wanted for the workers' store, or 0 for any.
  int port = 0;
  std::string local_address;  ///< Where others reach this machine, if the user said.
  Hosting hosting = Hosting::always;
  std::string python;  ///< The setting, for a store that Python must host.
  std::string run_id = "none";
  double join_timeout = 0;
  double heartbeat_timeout = 0;

  int total_ranks = 0;  ///< What the launchers' counts must add up to; 0 for anything.
  std::map<std::string, std::string> common;  ///< Settings on which all must agree.
};

/// Throws an Error for a layout that cannot work.
ClusterSpec plan_cluster(const config::Config& config, const host::Host& host,
                         text::Strings& warnings);

/// The membership if every machine is laid out as this one is, which is what a dry run shows.
Membership as_configured(const JobSpec& job);

}  // namespace accel::plan
