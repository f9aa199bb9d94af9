#include "supervise/local_job.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/network.hpp"
#include "plan/plan.hpp"
#include "protocol/collect.hpp"
#include "render/checkpoints.hpp"
#include "render/report.hpp"
#include "rendezvous/session.hpp"
#include "supervise/control/router.hpp"
#include "supervise/failure_hook.hpp"
#include "supervise/guard.hpp"
#include "supervise/supervisor.hpp"
#include "supervise/workers/rank_processes.hpp"

namespace accel::supervise {
namespace {

using analysis::Result;
using protocol::Report;

/// A private folder for the ranks' error files. The parent process only names it, and both it and
/// the supervisor remove it, so that none is left whichever of the two is killed.
class ScratchFolder {
 public:
  explicit ScratchFolder(std::string path) : path_(std::move(path)) {}
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    if (rmdir(path_.c_str()) != 0 && errno != ENOENT) std::filesystem::remove_all(path_, ignored);
  }

  /// Makes the folder and returns its path. The path is empty if that fails; the job does without.
  std::string make() const { return mkdir(path_.c_str(), 0700) == 0 ? path_ : ""; }

 private:
  std::string path_;
};

/// The Workload that runs ranks on this machine. It passes events between JobState and the
/// rendezvous with the other machines, and makes a RankProcesses for each start of the ranks.
class LocalJob final : public Workload, private rendezvous::Session::Listener {
 public:
  LocalJob(const Context& context, const plan::JobSpec& job, const host::Host& host, Logs& logs,
           const std::string& scratch_path)
      : context_(context),
        job_(job),
        scratch_(scratch_path),
        session_(rendezvous::open_session(context.io, context.children, job, host, *this,
                                          context.recorder.record().id)),
        gpus_(context.io, job, host),
        preparation_(context, job, gpus_,
                     [this](const std::string& fault) { session_->offer(fault); }),
        checkpoints_(job, context.recorder),
        findings_(context, job),
        shared_{context,        job,          logs,
                gpus_,          preparation_, checkpoints_,
                findings_,      history_,     std::bind_front(&LocalJob::ask_all, this),
                scratch_.make()},
        files_(context.recorder, logs),
        on_failure_(context, job.options.supervision, files_, shared_.error_folder),
        files_timer_(context.io) {
    logs.mark_as_latest();
    if (!job.options.output.log_dir.empty()) refresh_files_in(0.5);
  }

  void prepare() override {
    log::debug("attempt {}: joining the rendezvous", session_->standing().attempt);
    session_->join();
    on_failure_.when_idle([this] { preparation_.begin(); });
  }

  Processes& start() override {
    context_.recorder.add(
        job::AttemptStarted{membership_.attempt, membership_.machines, membership_.world_size});
    return ranks_.emplace(shared_, membership_);
  }

  void conclude(int stop_signal) override {
    analysis::Outcome outcome = ranks_->final_outcome(stop_signal);
    outcome.timings = ranks_->monitor().timings();
    outcome.peak_memory = ranks_->monitor().peak_memory();
    session_->conclude(without_own_secrets(outcome));
  }

  void leave(const Report& why, const std::function<void()>& done) override {
    preparation_.cancel();
    preparation_.discard_unused_children();
    files_timer_.cancel();
    files_.write_report(/*final=*/true);
    if (why.is_verdict() && why.result == Result::succeeded) checkpoints_.remove_kept_files();
    const rendezvous::Session::Standing standing = session_->standing();
    // --on_failure normally runs in `concluded`. If the ranks' run was cut short before it could be
    // judged, as when a machine is lost, that is a failure too, so the command runs here.
    if (!why.is_verdict() && why.result == Result::failed && standing.running && standing.leads)
      on_failure_.run(/*final=*/true);
    if (!job_.options.output.log_dir.empty()) write_metrics(/*ended=*/true);
    // `prepare` may have asked to restart the ranks once --on_failure ends. An empty callback
    // replaces that request.
    on_failure_.when_idle([] {});
    session_->leave(Error(why.is_verdict() ? "" : why.text, why.exit_code),
                    context_.state.stops_whole_job(),
                    [this, done] { on_failure_.finish([this, done] { await_logs(done); }); });
  }

  void announce(const protocol::Notice& notice) override { session_->announce(notice); }

  void check_hang() override {
    ranks_->check_hang([this](const analysis::Outcome& so_far) { session_->share(so_far); });
  }

  void answer(const protocol::Envelope& request, const protocol::OnReply& reply) override {
    if (const auto ask = protocol::unwrap<protocol::AskRanks>(request); ask && ranks_)
      return ranks_->monitor().ask_ranks(*ask, reply);
    if (const auto ask = protocol::unwrap<protocol::ProfileRanks>(request); ask && ranks_)
      return reply(ranks_->monitor().profiler().answer(*ask));
    if (const auto poll = protocol::unwrap<protocol::PollWrites>(request); poll && ranks_)
      return reply(ranks_->autosave().answer(*poll));
    if (const auto share = protocol::unwrap<protocol::ShareFindings>(request); share && ranks_)
      return reply(ranks_->checks().answer(*share));
    if (const auto news = protocol::unwrap<protocol::JobIsDebugged>(request); news && ranks_)
      ranks_->debugger().handle(*news);
    const auto wanted = protocol::unwrap<protocol::GetStatus>(request);
    if (!wanted) return reply(nullptr);
    if (!ranks_ || wanted->topic == protocol::GetStatus::Topic::summary) return reply(status());
    const bool runs = context_.state.status().state == "running";
    const double idle = runs ? ranks_->idle_for() : 0;  // This also updates the productive time.
    analysis::MachineStatus own = status();
    if (runs) own.idle = idle;
    if (wanted->history) own.history = history_.points();
    ranks_->monitor().answer(*wanted, own, reply);
  }

  void ask_others(const protocol::Envelope& request, double timeout,
                  const protocol::OnMachineReplies& then) override {
    session_->ask_others(request, timeout, then);
  }

  bool runs_ranks() const override { return true; }

 private:
  void ask_all(const protocol::Envelope& request, double timeout,
               const protocol::OnMachineReplies& then) {
    using Replies = std::vector<protocol::MachineReply>;
    const auto take = protocol::collect<Replies>(2, [then](std::vector<Replies> parts) {
      parts[0].insert(parts[0].end(), parts[1].begin(), parts[1].end());
      then(std::move(parts[0]));
    });
    ask_others(request, timeout, std::bind_front(take, 1));
    answer(request, [take](const protocol::Json& body) { take(0, {{.body = body}}); });
  }

  void identified(const std::string& job_id) override { context_.set_job_id(job_id); }

  void assigned(const plan::Membership& membership) override {
    log::debug("attempt {}: this is machine {} of {}; rank 0 is at {}", membership.attempt,
               membership.machine_rank, membership.machines,
               endpoint_text(membership.master_addr, membership.master_port));
    membership_ = membership;
    context_.state.ready();
  }

  void noticed(const protocol::Notice& notice) override { context_.state.noticed(notice); }

  void changed(const std::string& what) override {
    log::info(what);
    context_.recorder.add(job::MembershipChanged{what});
  }

  Report judge(const rendezvous::Outcomes& outcomes,
               const analysis::AttemptContext& from_rendezvous) override {
    const job::Record& record = context_.recorder.record();
    analysis::AttemptContext context = from_rendezvous;
    if (job_.options.supervision.autosave)
      context.streak = record.report.value_or(Report{}).restart.streak;
    const analysis::Verdict verdict = analysis::judge(outcomes, context);
    Report report = findings_.report_on(verdict);
    render::add_summary(report, verdict, record.seconds());
    auto checkpoint = report.checkpoint;
    if (!checkpoint && !record.checkpoints.empty())
      checkpoint = record.checkpoints.back().checkpoint;
    if (checkpoint && !report.restart.goes_on && !report.text.empty()) {
      report.text += fmt::format("\n\n  to continue from step {}, run: accel resume {}",
                                 checkpoint->step, record.id);
      report.details["text"] = report.text;
    }
    return report;
  }

  protocol::HangWarning explain(const rendezvous::Outcomes& outcomes) override {
    return render::to_warning(analysis::analyze_stall(outcomes));
  }

  void hang_explained(const protocol::HangWarning& warning) override {
    context_.state.hang_explained(warning);
  }

  void concluded(Report report) override {
    preparation_.cancel();
    checkpoints_.add(report);
    if (report.restart.goes_on) findings_.add(report.findings);
    context_.recorder.add(job::AttemptEnded{report});
    if (report.uses_restart()) advise_preloading(report);
    const bool final = !report.restart.goes_on;
    files_.write_attempt_report(final);
    const bool went_wrong = report.result == Result::failed || report.result == Result::hung ||
                            report.result == Result::not_started;
    if (went_wrong && session_->standing().leads) on_failure_.run(final);
    if (files_.is_report_due()) files_.write_report(/*final=*/false);
    ranks_.reset();
    if (const std::string& folder = shared_.logs.folder(); !folder.empty())
      report.note = "the logs and the report are in " + folder;
    context_.state.concluded(std::move(report));
  }

  void asked(const protocol::Envelope& request, const protocol::OnReply& reply) override {
    answer_here(context_.state, *this, request, reply);
  }

  void needs_python(std::function<void(const Spawner&)> then) override {
    preparation_.with_python_spawner(std::move(then));
  }

  void aborted(const Error& error) override { context_.state.aborted(error); }

  /// Masks the values of this machine's secret environment variables in the ranks' results before
  /// those go to other machines, which store them on disk and cannot tell that they are secrets.
  analysis::Outcome without_own_secrets(const analysis::Outcome& outcome) const {
    if (!job_.cluster.has_peers() && job_.options.machines.via != config::Via::ssh) return outcome;
    job::Redactor redactor(job_.options.variables.over(context_.inherited), {});
    return analysis::read_outcome(redactor.redact_known(outcome));
  }

  /// If the ranks spend long on Python imports, adds a hint to `report` that --preload would avoid
  /// that time on each restart. The hint is given once in a job.
  void advise_preloading(Report& report) {
    constexpr double kWorthSaving = 1.5;
    if (!job_.can_preload || job_.options.program.preload || report.importing < kWorthSaving ||
        !context_.recorder.record().advice.empty()) {
      return;
    }
    const std::string advice = fmt::format(
        "each restart spends about {:.0f} s on imports; pass --preload to import only once",
        report.importing);
    context_.recorder.add(job::Advised{advice});
    report.text += "\n\n  " + advice;
  }

  /// Returns this machine's status, without its ranks.
  analysis::MachineStatus status() {
    constexpr std::size_t kRecentChanges = 3;
    const job::Record& record = context_.recorder.record();
    const rendezvous::Session::Standing standing = session_->standing();
    analysis::MachineStatus own = context_.state.status();
    own.host = job_.host_name;
    if (own.state == "running" && ranks_ && ranks_->is_paused()) own.state = "suspended";
    if (own.state == "meeting" && standing.spare) own.state = "spare";
    own.attempt = own.state == "ending" && !ranks_ ? std::max(record.attempt, 0) : standing.attempt;
    own.restarts = standing.restarts;
    own.awaited = on_failure_.running() ? "waiting for --on_failure" : preparation_.awaited();
    if (own.awaited.empty()) own.awaited = standing.awaited;
    const std::span changes(record.changes);
    for (const auto& change : changes.last(std::min(changes.size(), kRecentChanges)))
      own.changes.push_back(job::utc_time(change.time) + " " + change.text);
    if (ranks_ && job_.devices.kind != plan::DeviceKind::xla)
      own.world_size = membership_.world_size;
    own.productive = record.productive + (ranks_ ? ranks_->productive_seconds() : 0);
    own.steps = ranks_ ? ranks_->monitor().steps() : protocol::Steps{};
    own.findings = record.findings;
    own.redone = record.redone(own.steps);
    const std::span checkpoints(record.checkpoints);
    for (const auto& event : checkpoints.last(std::min(checkpoints.size(), kRecentChanges)))
      own.checkpoints.push_back(render::checkpoint_json(event, record.started.directory));
    return own;
  }

  void refresh_files_in(double seconds) {
    constexpr double kInterval = 2;
    files_timer_.start(seconds, [this] {
      if (files_.is_report_due()) files_.write_report(/*final=*/false);
      write_metrics(/*ended=*/false);
      refresh_files_in(kInterval);
    });
  }

  void write_metrics(bool ended) {
    analysis::MachineStatus own = status();
    if (ranks_) own.ranks = ranks_->monitor().describe();
    if (ended) own.state = "ended";
    files_.write_metrics(own);
  }

  void await_logs(const std::function<void()>& then) {
    if (shared_.logs.is_settled()) return then();
    files_timer_.start(0.001, [this, then] { await_logs(then); });
  }

  const Context& context_;
  const plan::JobSpec& job_;
  ScratchFolder scratch_;
  KillDescendants killer_;  ///< Kills the ranks before `scratch_` is removed, which may stall.
  std::unique_ptr<rendezvous::Session> session_;
  GpuWatch gpus_;
  Preparation preparation_;
  CheckpointLog checkpoints_;
  FindingLog findings_;
  PaceHistory history_;
  RankProcesses::Shared shared_;
  RunFiles files_;
  FailureHook on_failure_;
  plan::Membership membership_;
  std::optional<RankProcesses> ranks_;  ///< Set from an attempt's start until its verdict.
  Timer files_timer_;
};

}  // namespace

int run(const plan::JobSpec& job, const host::Host& host, Parent& parent) {
  Logs logs(job.options.output, job.cluster.run_id, plan::keeps_logs(job), host.environment);
  const std::string scratch = temporary_folder(host.environment) + "/accel-" + text::random_token();
  const ScratchFolder in_parent(scratch);
  const Setup setup{.policy = {job.options.supervision, /*alone=*/!job.cluster.has_peers(),
                               /*kill_timeout=*/30, parent.is_interactive()},
                    .options = job.options,
                    .host = host,
                    .job_id = parent.job_id(),
                    // A scheduler may start one accel for each rank. Only the first on a machine
                    // writes the job's history to disk.
                    .keeps_record = !job.cluster.silent,
                    .logs = logs,
                    .parent = parent};
  return supervise(setup, [&](const Context& context) {
    return std::make_unique<LocalJob>(context, job, host, logs, scratch);
  });
}

}  // namespace accel::supervise
