#include "supervise/supervisor.hpp"

#include <unistd.h>

#include <csignal>
#include <filesystem>

#include <asio/io_context.hpp>

#include "base/log.hpp"
#include "base/process_tree.hpp"
#include "config/secrets.hpp"
#include "supervise/control/router.hpp"
#include "supervise/control/server.hpp"
#include "supervise/debugging/attach_command.hpp"
#include "supervise/debugging/server.hpp"
#include "supervise/debugging/viewer.hpp"
#include "supervise/guard.hpp"

namespace accel::supervise {
namespace {

job::Started describe_launch(const Setup& setup) {
  const text::Strings& command = setup.options.program.command;
  const std::string& logs = setup.logs.folder();
  const config::History& history = setup.options.history;
  std::error_code ignored;
  job::Started started{
      .command = command.empty() ? "accel test" : text::printable(config::masked_command(command)),
      .directory = setup.host.working_folder,
      .host = setup.host.name,
      .pid = getpid(),
      .log_dir = logs.empty() ? "" : std::filesystem::canonical(logs, ignored).string(),
      .earlier_jobs = history.earlier_jobs,
      .slurm_launch = history.slurm_launch,
      .requeues = history.requeues};
  // After salloc, accel may run on a login node, which srun does not reach.
  if (lookup(setup.host.environment, "SLURMD_NODENAME"))
    started.slurm_job = lookup(setup.host.environment, "SLURM_JOB_ID").value_or("");
  if (setup.parent.is_user()) {
    started.flags = config::masked_words(history.flags);
    std::erase_if(started.flags, [](const auto& flag) { return flag.starts_with("--resume="); });
    started.program = config::masked_words(command);
  }
  return started;
}

/// Owns the event loop and the JobState. It calls the JobState when a signal arrives or a deadline
/// passes, and prints the JobState's messages and reports or sends them to the Parent.
class Supervisor final : private Loop {
 public:
  Supervisor(const Setup& setup, job::Started started, Fd signals)
      : parent_(setup.parent),
        consoles_(io_, [this](int error) { output_failed(error); }),
        log_(log::console,
             [this](std::string_view line) { parent_.write_log(consoles_.err(), line); }),
        state_(setup.policy, *this),
        recorder_(setup.job_id, std::move(started),
                  setup.keeps_record ? job::Directory::of(setup.host.environment) : std::nullopt,
                  job::Redactor(setup.options.variables.over(setup.host.environment),
                                setup.options.program.command)),
        signals_(io_, std::move(signals), std::bind_front(&Supervisor::signalled, this)),
        context_{.io = io_,
                 .children = children_,
                 .consoles = consoles_,
                 .state = state_,
                 .recorder = recorder_,
                 .switchboard = switchboard_,
                 .set_job_id = std::bind_front(&Supervisor::set_job_id, this),
                 .inherited = setup.host.environment,
                 .shutdown_timeout = setup.policy.shutdown_timeout} {
    raise_descriptor_limit();
    // Through ssh, the accel at the other end shows the prompts.
    if (!parent_.relays_output()) show_prompts(setup.options);
  }

  const Context& context() const { return context_; }

  int run(Workload& workload) {
    state_.start(workload);
    const Router router(state_, workload, recorder_);
    const auto listening = parent_.listen(context_, router);
    control_.emplace(io_, control_address(), router);
    debug_server_.listen_at(control_address());
    io_.run();
    return exit_code_;
  }

 private:
  ControlAddress control_address() {
    return {recorder_.record().id, recorder_.record().started.pid};
  }

  void set_job_id(const std::string& id) {
    if (id == recorder_.record().id || !job::is_id(id)) return;
    recorder_.set_id(id);
    control_->listen_at(control_address());
    debug_server_.listen_at(control_address());
  }

  void signalled(int signal) {
    if (signal == SIGTSTP && viewer_) viewer_->release_terminal();
    state_.signalled(signal);
  }

  /// Shows the ranks' debugger prompts on accel's terminal, or says how to reach them.
  void show_prompts(const config::Options& options) {
    // With --hosts no rank gets standard input, so only the user's own --stdin_rank none counts.
    const bool withholds_input = options.machines.via == config::Via::user &&
                                 options.output.stdin_rank.value == config::OutputOptions::kNoRank;
    const bool has_other_machines =
        options.machines.via != config::Via::ssh && options.machines.count.value > 1;
    const auto send = [this](const protocol::PromptCommand& command) {
      switchboard_.deliver(wrap(command), [](const auto&) {});
    };
    const auto advise = [this, has_other_machines](const protocol::PromptState& prompt) {
      const job::Record& record = recorder_.record();
      const job::Started& started = record.started;
      const bool names_host = has_other_machines || !started.slurm_job.empty();
      // Under mpirun or srun, most launchers are muted so that they do not repeat one another.
      const log::Override<log::Diversion> unmuted(log::diversion, nullptr);
      log::warn("rank {} waits at a breakpoint, at {}; attach with: {}", prompt.rank,
                prompt.location,
                attach_command(
                    {record.id, prompt.rank, names_host ? started.host : "", started.slurm_job}));
    };
    viewer_.emplace(io_, consoles_,
                    Viewer::Options{.has_input = parent_.is_user() && !withholds_input,
                                    .job = getppid(),
                                    .send = send,
                                    .on_unattended = advise});
    viewing_ = switchboard_.connect_viewer(std::bind_front(&Viewer::handle, &*viewer_));
  }

  double now() const override { return accel::now(); }

  void wake_at(double time) override {
    timer_.start(time - now(), [this] { state_.wake(); });
  }

  void drop_stuck_output(bool at_exit) override {
    if (parent_.relays_output()) return;
    if (consoles_.out().drop_if_stuck(at_exit))
      log::warn("output is being dropped: nothing is reading accel's output");
    if (&consoles_.err() != &consoles_.out()) consoles_.err().drop_if_stuck(at_exit);
  }

  void say(log::Level level, const std::string& text) override { parent_.say(level, text); }

  void waits_for_save() override { parent_.waits_for_save(); }

  void report(const protocol::Report& given) override {
    protocol::Report report = given;
    analysis::add_findings(report.findings, recorder_.record().findings);
    // A job that ends between two attempts has the summary of the earlier one.
    if (const auto& last = recorder_.record().report; last && !report.is_verdict())
      report.summary = last->summary;
    if (!report.restart.goes_on) recorder_.add(job::Ended{report});
    parent_.report(report);
  }

  void exit(int code, bool after_output) override {
    exit_code_ = code;
    // Only the death of the parent process ends the job without a report.
    if (!recorder_.record().ended) {
      protocol::Report report = stopped_by(SIGKILL);
      report.text = "accel was killed by SIGKILL, which also ends its ranks";
      recorder_.add(job::Ended{report});
    }
    if (!after_output) return io_.stop();
    recorder_.finish();  // This may log a message, which must come before the output ends.
    parent_.end_output(consoles_);
    consoles_.when_drained([this] { io_.stop(); });
  }

  void output_failed(int error) {
    // In `accel ... | tee`, Ctrl-C also ends tee, and the write may fail before the SIGINT arrives.
    // So wait briefly before treating a closed pipe as the reason to stop.
    constexpr double kTimeForSignal = 0.2;
    if (error != EPIPE) return log::warn("output is being dropped: " + errno_text(error));
    closed_output_timer_.start(kTimeForSignal, [this] { state_.signalled(SIGPIPE); });
  }

  Parent& parent_;
  asio::io_context io_{1};
  Children children_{io_};
  Consoles consoles_;
  log::Override<log::Writer> log_;
  JobState state_;
  /// Declared before `recorder_`, so that the control socket closes only after the job's record is
  /// written. A command that sees the socket vanish can then read the complete record.
  std::optional<ControlServer> control_;
  job::Recorder recorder_;
  Switchboard switchboard_;
  DebugServer debug_server_{io_, switchboard_};
  std::optional<Viewer> viewer_;
  Switchboard::Connection viewing_;
  Signals signals_;
  Timer timer_{io_};
  Timer closed_output_timer_{io_};
  Context context_;
  int exit_code_ = 0;
};

/// Starts the thread that writes the log files. The destructor waits up to a second for that thread
/// to write what is still queued.
class WritingLogs {
 public:
  explicit WritingLogs(Logs& logs) : logs_(logs) { logs_.start_writing(); }
  WritingLogs(const WritingLogs&) = delete;
  WritingLogs& operator=(const WritingLogs&) = delete;
  ~WritingLogs() { logs_.flush(); }

 private:
  Logs& logs_;
};

}  // namespace

int supervise(const Setup& setup,
              const std::function<std::unique_ptr<Workload>(const Context&)>& make_workload) {
  const job::Started started = describe_launch(setup);
  return guarded([&](Fd signals) {
    const WritingLogs writing(setup.logs);
    Supervisor supervisor(setup, started, std::move(signals));
    // Declared last, so that it kills the job's processes before the destructors of the objects
    // above wait for a disk that may be slow.
    const KillDescendants killer;
    try {
      return supervisor.run(*make_workload(supervisor.context()));
    } catch (const std::exception& error) {
      supervisor.context().recorder.add(
          job::Ended{protocol::report_of(exit_code_of(error), error.what())});
      throw;
    }
  });
}

}  // namespace accel::supervise
