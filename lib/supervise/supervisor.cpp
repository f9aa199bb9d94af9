#include "supervise/supervisor.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include <asio/io_context.hpp>
#include <fmt/format.h>

#include "base/log.hpp"
#include "base/process_tree.hpp"
#include "plan/plan.hpp"
#include "supervise/control/control.hpp"
#include "supervise/guard.hpp"
#include "supervise/launchers.hpp"
#include "supervise/ranks.hpp"
#include "supervise/uplink.hpp"

namespace accel::supervise {
namespace {

/// The one event loop. It carries signals, time and output between a JobState and the world.
class Supervisor final : private Loop {
 public:
  Supervisor(const Policy& policy, analysis::JobInfo card, const Environment& inherited, Fd signals,
             Uplink* uplink)
      : uplink_(uplink),
        consoles_(io_, [this](int error) { output_failed(error); }),
        log_(log::console, [this](std::string_view line) { write_log(line); }),
        state_(policy, *this),
        journal_(std::move(card)),
        signals_(io_, std::move(signals), [this](int signal) { state_.signalled(signal); }),
        context_{io_, children_, consoles_, state_, journal_, inherited, policy.shutdown_timeout} {
    raise_descriptor_limit();
  }

  const Context& context() const { return context_; }

  int run(std::unique_ptr<Workload> workload, bool takes_orders = false) {
    state_.start(*workload);
    std::optional<Uplink::Listener> orders;
    if (takes_orders) orders.emplace(io_, *uplink_, state_, *workload);
    const analysis::JobInfo& card = journal_.card();
    const ControlServer control(
        io_, {card.id, card.pid},
        [&](const analysis::Question& question, const ControlServer::Reply& reply) {
          workload->describe(question, /*whole_job=*/true, state_.status(),
                             [this, reply](std::vector<analysis::MachineStatus> machines) {
                               reply({journal_.card(), journal_.seconds(), std::move(machines)});
                             });
        });
    io_.run();
    return exit_code_;
  }

 private:
  double now() const override { return accel::now(); }

  void wake_at(double time) override {
    timer_.start(time - now(), [this] { state_.wake(); });
  }

  bool behind_ssh() const { return uplink_ && uplink_->through_ssh(); }

  void write_log(std::string_view line) {
    const bool is_reply = uplink_ && line.starts_with(marker_of(uplink_->job()));
    is_reply || behind_ssh() ? consoles_.err().write_aside(line)
                             : consoles_.err().write(nullptr, line);
  }

  // Behind ssh the reader is another accel, which decides for itself when to give up.
  void drop_stuck_output(bool at_exit) override {
    if (behind_ssh()) return;
    if (consoles_.out().drop_if_stuck(at_exit))
      log::warn("output is being dropped: nobody reads it");
    if (&consoles_.err() != &consoles_.out()) consoles_.err().drop_if_stuck(at_exit);
  }

  void report(const Result& result) override { uplink_ ? uplink_->report(result) : show(result); }

  void exit(int code, bool after_output) override {
    exit_code_ = code;
    if (!after_output) return io_.stop();
    if (behind_ssh()) {
      consoles_.out().write_aside(marker_of(uplink_->job()) + "\n");
      consoles_.err().write_aside(marker_of(uplink_->job()) + "\n");
    }
    consoles_.when_drained([this] { io_.stop(); });
  }

  void output_failed(int error) {
    // If Ctrl-C has ended the reader, its signal is still on the way through the front.
    constexpr double kTimeForSignal = 0.2;
    if (error != EPIPE) return log::warn("output is being dropped: " + errno_text(error));
    closed_output_timer_.start(kTimeForSignal, [this] { state_.signalled(SIGPIPE); });
  }

  Uplink* uplink_;
  asio::io_context io_{1};
  Children children_{io_};
  Consoles consoles_;
  log::Override<log::Writer> log_;
  JobState state_;
  Journal journal_;
  Signals signals_;
  Timer timer_{io_};
  Timer closed_output_timer_{io_};
  Context context_;
  int exit_code_ = 0;
};

/// A private folder for the ranks' error files. The front only names it, and both processes remove
/// it, so that none is left whichever of them is killed, and whenever.
class Scratch {
 public:
  explicit Scratch(std::string path) : path_(std::move(path)) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    if (rmdir(path_.c_str()) != 0 && errno != ENOENT) std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  /// Returns its path; empty if it cannot be made, in which case the job does without.
  std::string make() const { return mkdir(path_.c_str(), 0700) == 0 ? path_ : ""; }

 private:
  std::string path_;
};

/// Lets the logs be written while it lives. No process of the job waits for their last lines.
class Writing {
 public:
  explicit Writing(Logs& logs) : logs_(logs) { logs_.start_writing(); }
  Writing(const Writing&) = delete;
  Writing& operator=(const Writing&) = delete;
  ~Writing() {
    kill_descendants();
    logs_.flush();
  }

 private:
  Logs& logs_;
};

/// A hook that is saving gets the shutdown timeout on top of its own, and so do its leftovers.
double longest_hook_time(const config::SupervisionOptions& options) {
  return options.hook_timeout + 2 * (options.shutdown_timeout + kTimeBeforeKill);
}

/// The same on all of a job's machines.
std::string id_of(const plan::ClusterSpec& cluster, const Uplink* uplink) {
  if (uplink) return uplink->job().token;
  if (cluster.launchers == 1) return text::random_token();
  const std::string meeting =
      fmt::format("{} {} {}", cluster.address, cluster.port, cluster.job_id);
  return fmt::format("{:016x}", std::hash<std::string>{}(meeting));
}

}  // namespace

int run(const plan::JobSpec& job, const host::Host& host, Uplink* uplink) {
  Logs logs(job.options.output, job.cluster.job_id, plan::keeps_logs(job), host.environment);
  const Scratch scratch(temporary_folder(host.environment) + "/accel-" + text::random_token());
  const Policy policy{job.options.supervision, !job.cluster.has_peers(), /*kill_timeout=*/30,
                      /*interactive=*/!uplink && isatty(STDERR_FILENO)};
  const auto card =
      make_card(id_of(job.cluster, uplink), job.options.program.command, logs.folder());
  return guarded([&](Fd signals) {
    const Scratch here(scratch.path());
    const Writing writing(logs);
    Supervisor supervisor(policy, card, host.environment, std::move(signals), uplink);
    return supervisor.run(
        std::make_unique<Ranks>(supervisor.context(), job, host, logs, here.make()),
        /*takes_orders=*/uplink && (uplink->through_ssh() || job.cluster.index == 0));
  });
}

int run(plan::Placement placement, const host::Host& host) {
  placement.shared.token = text::random_token();
  // The launchers keep the logs, restart, and watch for hangs. They also kill their own ranks at
  // the shutdown timeout, and get a little longer to report on that.
  const config::Options& options = placement.shared.options;
  const bool keeps_trace =
      options.log_level == log::Level::debug && !options.output.log_dir.empty();
  Logs trace(options.output, "hosts", keeps_trace, host.environment);
  const double hook_time =
      options.supervision.on_failure.empty() ? 0 : longest_hook_time(options.supervision);
  const Policy policy{{.shutdown_timeout = options.supervision.shutdown_timeout +
                                           options.supervision.failure_grace + 3 + hook_time,
                       .stop_signals = options.supervision.stop_signals},
                      /*alone=*/true,
                      /*kill_timeout=*/2,
                      /*interactive=*/isatty(STDERR_FILENO) != 0};
  const auto workload = options.machines.via == config::Via::ssh ? ssh_launchers : mpirun;
  const auto card = make_card(placement.shared.token, options.program.command, trace.folder());
  return guarded([&](Fd signals) {
    const Writing writing(trace);
    Supervisor supervisor(policy, card, host.environment, std::move(signals), nullptr);
    return supervisor.run(workload(supervisor.context(), placement));
  });
}

}  // namespace accel::supervise
