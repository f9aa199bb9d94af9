// Decides what to run from the options and the host's hardware, without starting the job.
#pragma once

#include <string>
#include <variant>

#include "host/host.hpp"
#include "plan/job.hpp"

namespace accel::plan {

/// The placeholder that a dry run shows for a value that only a real run can know.
inline constexpr std::string_view kAuto = "<auto>";
/// The only argument of a launcher that another accel starts through ssh or mpirun.
inline constexpr std::string_view kRemoteArgument = "--placed";
/// The environment variable that carries the RemoteJob to mpirun's tasks. Through ssh, the
/// RemoteJob arrives on standard input instead.
inline constexpr auto kRemoteVariable = "ACCEL_PLACED_REQUEST";

/// True if `plan` reads `Host::accelerators` under these options, so the caller must fill that
/// field in.
bool needs_accelerators(const config::Options& options);

/// Plans this machine's ranks. If the options name hosts, plans the launchers to start there
/// instead; each of those launchers then plans its own ranks. Throws an Error that lists every
/// reason why the job cannot run. In a dry run, missing hardware and missing files are only
/// warnings.
std::variant<JobSpec, Placement> plan(const config::Options& options, const host::Host& host,
                                      text::Strings& warnings);

/// For a launcher that cannot run because of the error `why`, plans a job that only reports the
/// error to the launchers that wait for it. Returns nullopt if there are no other launchers, or if
/// they can run without this launcher.
std::optional<JobSpec> plan_refusal(const config::Options& options, const host::Host& host,
                                    const Error& why);

/// Returns the world size, first rank and so on that result if every machine runs as many ranks as
/// this one. A dry run shows these, since it does not contact the other machines.
Membership as_configured(const JobSpec& job);

/// Where the ranks report to the supervisor: the shared memory for progress (`board`), the folder
/// for error files, and the socket for accel's monitoring code in each rank (`observer`). An empty
/// address means that the channel is unavailable.
struct Channels {
  std::string board{kAuto};
  std::string error_folder{kAuto};
  std::string observer{kAuto};
};

/// Returns the command, variables and device of each of this launcher's ranks, for one start or
/// restart of the job.
std::vector<RankPlan> assign(const JobSpec& job, const Membership& membership,
                             const Environment& inherited, const Channels& channels = {});

/// Returns the rank's complete environment. Inherited variables such as RANK are dropped, because
/// an outer launcher set them for another job.
Environment environment_of(const RankPlan& rank, Environment inherited);

/// Plans how to start the Python process that forks the ranks under --preload. The job must have a
/// `fork_server_folder`.
ForkServerPlan fork_server_of(const JobSpec& job, const Environment& inherited);

/// True if any output of this launcher's ranks is written to a file.
bool keeps_logs(const JobSpec& job);

}  // namespace accel::plan
