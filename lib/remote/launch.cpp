#include "remote/launch.hpp"

#include "remote/framing.hpp"
#include "supervise/supervisor.hpp"

namespace accel::remote {
namespace {

/// Returns how many seconds the accel on each host may need from a stop signal to its exit. It
/// kills its own ranks at --shutdown_timeout, and then reports on that and runs --on_failure.
double time_to_stop(const config::SupervisionOptions& options) {
  constexpr double kTimeToReport = 3;
  // If --on_failure is still writing files at --hook_timeout, it gets --shutdown_timeout on top.
  // The processes that it leaves behind then get as long again.
  const double hook_time =
      options.hook_timeout + 2 * (options.shutdown_timeout + supervise::kTimeBeforeKill);
  return options.shutdown_timeout + options.failure_grace + kTimeToReport +
         (options.on_failure.empty() ? 0 : hook_time);
}

}  // namespace

int run(plan::Placement placement, const host::Host& host) {
  placement.shared.token = text::random_token();
  // The accel on each host keeps the ranks' logs, restarts them and watches for hangs. So this one
  // gets no settings for those, and writes a log file only for its own debug messages.
  const config::Options& options = placement.shared.options;
  const bool keeps_trace =
      options.log_level == log::Level::debug && !options.output.log_dir.empty();
  supervise::Logs trace(options.output, "hosts", keeps_trace, host.environment);
  supervise::Parent user;
  const supervise::Setup setup{.policy = {{.shutdown_timeout = time_to_stop(options.supervision),
                                           .stop_signals = options.supervision.stop_signals},
                                          /*alone=*/true,
                                          /*kill_timeout=*/2,
                                          user.is_interactive()},
                               .options = options,
                               .host = host,
                               .job_id = job_id_of(placement.shared),
                               .logs = trace,
                               .parent = user};
  const auto make_workload = options.machines.via == config::Via::ssh ? ssh_launchers : mpirun;
  return supervise::supervise(
      setup, [&](const supervise::Context& context) { return make_workload(context, placement); });
}

}  // namespace accel::remote
