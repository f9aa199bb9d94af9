// How the job is spread over machines, and where their launchers meet.
#pragma once

#include <optional>
#include <string>

#include "base/text.hpp"
#include "config/config.hpp"
#include "host/host.hpp"

namespace accel::plan {

struct JobSpec;
struct Membership;

struct ClusterSpec {
  int launchers = 1;
  int index = 0;  ///< This launcher's place among them.
  /// Set where a scheduler starts one launcher for each rank.
  int first_local_rank = 0;
  std::optional<int> local_world_size;
  /// On one machine, the port that the user wants for the workers' store, or 0 for any.
  int port = 0;
  std::string run_id = "none";
};

ClusterSpec plan_cluster(const config::Config& config, const host::Host& host,
                         text::Strings& warnings);

/// The membership if every machine is laid out as this one is, which is what a dry run shows.
Membership as_configured(const JobSpec& job);

}  // namespace accel::plan
