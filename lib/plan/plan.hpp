// Deciding what to run. Nothing here has a side effect.
#pragma once

#include <string>
#include <variant>

#include "host/host.hpp"
#include "plan/job.hpp"

namespace accel::plan {

/// Stands for a value that only a real run can know.
inline constexpr std::string_view kAuto = "<auto>";
/// The only argument of an accel that another one starts.
inline constexpr std::string_view kRemoteArgument = "--placed";
/// Holds the RemoteJob for mpirun's tasks. Through ssh it arrives on standard input.
inline constexpr auto kRemoteVariable = "ACCEL_PLACED_REQUEST";

/// Whether `plan` reads the host's accelerators under these options.
bool needs_accelerators(const config::Options& options);

/// Plans the ranks of this machine, or else the launchers that the options' hosts are to run, each
/// of which then plans its own. Throws an Error with every reason to refuse; under `dry_run`,
/// missing hardware and missing files are warnings instead.
std::variant<JobSpec, Placement> plan(const config::Options& options, const host::Host& host,
                                      text::Strings& warnings);

/// For a launcher that cannot go on because of `why`: the job of telling those that wait for it.
/// None if there are none, or if they can do without it.
std::optional<JobSpec> plan_refusal(const config::Options& options, const host::Host& host,
                                    const Error& why);

/// The membership if every machine is laid out as this one is, which is what a dry run shows.
Membership as_configured(const JobSpec& job);

/// Where the supervisor hears from the ranks of one attempt. Empty if there is no such place.
struct Channels {
  std::string board{kAuto};
  std::string error_folder{kAuto};
  std::string observer{kAuto};
};

/// Gives each of this launcher's ranks its arguments and variables.
std::vector<RankPlan> assign(const JobSpec& job, const Membership& membership,
                             const Environment& inherited, const Channels& channels = {});

/// The rank's whole environment: without what an outer launcher said of another job.
Environment environment_of(const RankPlan& rank, Environment inherited);

/// For a job that has a `fork_server_folder`.
ForkServerPlan fork_server_of(const JobSpec& job, const Environment& inherited);

/// Whether any output of this launcher's ranks goes to a file.
bool keeps_logs(const JobSpec& job);

}  // namespace accel::plan
