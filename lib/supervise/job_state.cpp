#include "supervise/job_state.hpp"

#include <algorithm>
#include <csignal>

#include <fmt/format.h>

#include "base/log.hpp"

namespace accel::supervise {
namespace {

using protocol::Idleness;
using protocol::Notice;
using protocol::Report;

/// When a rank fails only because it lost contact with another, accel waits this many seconds
/// before it stops the ranks, so that the rank that failed first can exit with its own error.
constexpr double kWaitForCause = 10;
/// After a stop signal, accel waits this many seconds for whatever reads its output, such as a
/// pager, to read more. Then it drops the output.
constexpr double kWaitForReader = 3;
/// If the ranks have made no progress for this many seconds when they are told to stop, accel first
/// collects their stacks, so that its report can say what they were waiting for.
constexpr double kSuspiciousIdleTime = 10;
/// After a second Ctrl-C, accel waits only this many seconds for the other machines' results.
constexpr double kWaitForLaunchers = 1;

}  // namespace

Report stopped_by(int signal) {
  return protocol::report_of(kExitSignalBase + signal,
                             signal == SIGPIPE ? "" : "stopped by " + signal_name(signal));
}

void JobState::start(Workload& workload) {
  workload_ = &workload;
  prepare();
}

analysis::MachineStatus JobState::status() const {
  const bool runs = phase_ == Phase::running;
  const bool stops = runs && shutdown_.has_begun();
  return {.state = phase_ == Phase::preparing ? "meeting"
                   : stops                    ? "stopping"
                   : runs                     ? "running"
                                              : "ending",
          .max_restarts = policy_.max_restarts,
          .idle = runs ? hang_.idle : -1,
          .warned = runs && hang_.idleness != Idleness::moving};
}

void JobState::schedule(Step step, double seconds) {
  if (!is_scheduled(step)) deadlines_.emplace(loop_.now() + seconds, step);
  loop_.wake_at(deadlines_.begin()->first);
}

bool JobState::is_scheduled(Step step) const {
  return std::ranges::any_of(deadlines_, [&](const auto& entry) { return entry.second == step; });
}

void JobState::wake() {
  while (!deadlines_.empty() && deadlines_.begin()->first <= loop_.now()) {
    (this->*deadlines_.extract(deadlines_.begin()).mapped())();
  }
  if (!deadlines_.empty()) loop_.wake_at(deadlines_.begin()->first);
}

void JobState::prepare() { workload_->prepare(); }

void JobState::ready() {
  if (phase_ != Phase::preparing) return;
  log::debug("starting");
  phase_ = Phase::running;
  shutdown_ = {};
  hang_ = {.check_due = loop_.now(), .resumed_at = loop_.now()};
  processes_ = &workload_->start();
  if (suspended_) processes_->pass_on(SIGTSTP);
  check_progress();
}

void JobState::failed(bool may_be_victim) {
  if (shutdown_.announced_failure) return;
  if (may_be_victim && shutdown_.failing) return;
  shutdown_.announced_failure = !may_be_victim;
  workload_->announce({may_be_victim ? Notice::Kind::lost_peer : Notice::Kind::failed});
  may_be_victim ? await_cause() : begin_grace();
}

void JobState::await_cause() {
  if (std::exchange(shutdown_.failing, true)) return;
  if (!shutdown_.stopping) processes_->take_snapshots();
  schedule(&JobState::stop_without_cause, std::max(kWaitForCause, policy_.failure_grace));
}

void JobState::stop_without_cause() {
  if (!is_scheduled(&JobState::stop_after_failure)) stop_after_failure();
}

void JobState::begin_grace() {
  shutdown_.failing = true;
  if (policy_.failure_grace == 0) return stop_after_failure();
  schedule(&JobState::stop_after_failure, policy_.failure_grace);
}

void JobState::noticed(const Notice& notice) {
  // Keep track of the job's idleness even after this machine's ranks have finished, so that
  // `hang_explained` still prints warnings about ranks that are stuck on other machines.
  if (phase_ == Phase::concluding && notice.kind == Notice::Kind::idle)
    hang_.idleness = notice.idleness;
  if (phase_ != Phase::running) return;
  switch (notice.kind) {
    case Notice::Kind::failed:
    case Notice::Kind::departed: begin_grace(); break;
    case Notice::Kind::cut_off:
      shutdown_.failing = true;
      kill();
      break;
    case Notice::Kind::regroup:
      if (!shutdown_.has_begun()) stop(SIGTERM, StopReason::requested);
      break;
    case Notice::Kind::lost_peer: await_cause(); break;
    case Notice::Kind::idle: take_idleness(notice.idleness); break;
    case Notice::Kind::signalled:
      stop(stops_job(notice.signal) ? notice.signal : SIGTERM, StopReason::requested);
  }
}

void JobState::observed() {
  if (phase_ != Phase::running || std::exchange(hang_.observed, true)) return;
  std::erase_if(deadlines_,
                [](const auto& entry) { return entry.second == &JobState::check_progress; });
  check_progress();
}

void JobState::check_progress() {
  if (shutdown_.has_begun()) return;
  double interval = hang_.observed ? 1 : 10;
  for (const double limit : {policy_.hang_warning, policy_.hang_timeout}) {
    if (limit > 0) interval = std::clamp(limit / 10, 0.01, interval);
  }
  schedule(&JobState::check_progress, interval);
  // If this check runs over a second late, the whole job was suspended, ranks and all. The idle
  // time then counts from now, so that the pause is not taken for a hang.
  constexpr double kMuchTooLate = 1;
  const double now = loop_.now();
  if (now - std::exchange(hang_.check_due, now + interval) > kMuchTooLate) hang_.resumed_at = now;

  hang_.idle = std::min(processes_->idle_for(), now - hang_.resumed_at);
  const auto is_past = [this](double limit) { return limit > 0 && hang_.idle >= limit; };
  const Idleness idleness = is_past(policy_.hang_timeout)   ? Idleness::past_timeout
                            : is_past(policy_.hang_warning) ? Idleness::past_warning
                                                            : Idleness::moving;
  if (std::exchange(hang_.own_idleness, idleness) == idleness) return;
  // A job counts as hung only if all its machines are idle, since often just rank 0 prints. So with
  // several machines, this one only announces its state, and acts on the combined answer.
  policy_.alone ? take_idleness(idleness)
                : workload_->announce({.kind = Notice::Kind::idle, .idleness = idleness});
}

void JobState::take_idleness(Idleness idleness) {
  const Idleness before = std::exchange(hang_.idleness, idleness);
  if (shutdown_.has_begun()) return;
  if (idleness == Idleness::past_timeout) {
    log::debug("no machine makes progress; stopping");
    shutdown_.hung = true;
    begin_stopping();
    processes_->stop_hung();
  } else if (idleness == Idleness::past_warning && before == Idleness::moving) {
    workload_->check_hang();
  } else if (idleness == Idleness::moving && std::exchange(hang_.warning_stands, false)) {
    loop_.say(log::Level::info, "the job is making progress again");
  }
}

void JobState::hang_explained(const protocol::HangWarning& warning) {
  const bool current = hang_.idleness != Idleness::moving && !shutdown_.hung && stop_signal_ == 0;
  if (!current || !hang_.explained.insert(warning.summary_key).second) return;
  hang_.warning_stands = true;
  const std::string outlook =
      policy_.hang_timeout > 0
          ? "the job keeps running until --hang_timeout stops it, after " +
                text::duration(policy_.hang_timeout)
          : "the job keeps running; pass --hang_timeout SECONDS to stop a job that hangs";
  loop_.say(log::Level::warning, warning.text + "\n\n  " + outlook);
}

void JobState::found(const std::string& text, bool stops) {
  loop_.say(log::Level::warning, text);
  if (!stops || phase_ != Phase::running || shutdown_.stopping) return;
  shutdown_.failing = true;
  stop_after_failure();
}

bool JobState::stops_job(int signal) const {
  return signal == SIGPIPE || std::ranges::count(policy_.stop_signals, signal) > 0;
}

void JobState::signalled(int signal) {
  log::debug("got " + signal_name(signal));
  if (signal == SIGKILL) return loop_.exit(kExitSignalBase + SIGKILL, /*after_output=*/false);
  // Slurm warns of the time limit with SIGUSR1. Unless the script handles that, save and stop.
  const bool warns_of_end =
      signal == SIGUSR1 && phase_ == Phase::running && processes_->would_lose_work_to(signal);
  if (stops_job(signal) || warns_of_end) return stop_on(signal);
  if (signal == SIGTSTP || signal == SIGCONT) suspended_ = signal == SIGTSTP;
  if (phase_ == Phase::running) processes_->pass_on(signal);
}

void JobState::stop_whole_job(const std::string& why) {
  if (std::exchange(stops_whole_job_, true) || stop_signal_ != 0 || phase_ == Phase::leaving)
    return;
  log::info("stopping the job, " + why);
  stop_on(SIGTERM);
}

void JobState::stop_on(int signal) {
  // In `accel ... | tee`, Ctrl-C also ends tee. Ignore the SIGPIPE that follows, so that it does
  // not disturb ranks that are saving a checkpoint.
  if (signal == SIGPIPE && stop_signal_ != 0) return;
  // An accel that was started through ssh gets `accel stop` twice: as a Stop request, and as a
  // SIGTERM from the accel that started it. Ignore the second.
  if (signal == SIGTERM && stop_signal_ == SIGTERM && stops_whole_job_) return;
  const bool first = stop_signal_ == 0 || stop_signal_ == SIGPIPE;
  if (first) stop_signal_ = signal;
  if (signal == SIGINT) ++interrupts_;
  if (phase_ == Phase::preparing) return leave_stopped();
  if (phase_ == Phase::leaving)
    return first ? check_reader() : schedule(&JobState::exit_now, kWaitForReader);

  // If this machine's ranks have already finished, accel passes the signal on but does not exit
  // yet, so that the ranks on other machines can still save a checkpoint.
  if (first && phase_ == Phase::concluding) workload_->conclude(signal);
  if (first) workload_->announce({Notice::Kind::signalled, signal});
  if (phase_ == Phase::concluding) {
    if (interrupts_ > 1) schedule(&JobState::leave_stopped, kWaitForLaunchers);
    return;
  }
  if (first) check_reader();
  if (interrupts_ > 1) return kill();
  stop(signal, StopReason::requested);
  if (signal == SIGINT && policy_.interactive) {
    log::info("stopping the job; press Ctrl-C again to kill it");
  }
}

void JobState::stop_after_failure() {
  constexpr double kDebuggerInterval = 0.1;
  if (shutdown_.stopping || abort_reason_ || !processes_->is_being_debugged())
    return stop(SIGTERM, StopReason::peer_failed);
  // Do not take the prompt away from a person who may be about to find the bug.
  if (!std::exchange(shutdown_.waits_for_debugger, true))
    log::warn("the job has failed; accel stops its ranks and says why when you leave the debugger");
  schedule(&JobState::stop_after_failure, kDebuggerInterval);
}

void JobState::stop(int signal, StopReason reason) {
  if (signal == SIGPIPE && shutdown_.has_begun()) return;
  // Ranks that are already stopping get no second signal when a peer fails meanwhile.
  const bool needless = shutdown_.stopping && reason == StopReason::peer_failed;
  const bool sends = !needless && shutdown_.signals_sent.insert(signal).second;
  if (sends) log::debug("stopping with " + signal_name(signal));
  const bool stuck = hang_.idle >= kSuspiciousIdleTime || hang_.idleness != Idleness::moving;
  if (stuck && !shutdown_.has_begun()) processes_->take_snapshots();
  begin_stopping();
  processes_->stop(sends ? signal : 0, reason);
}

void JobState::exited() { begin_stopping(); }

void JobState::begin_stopping() {
  if (std::exchange(shutdown_.stopping, true)) return;
  schedule(&JobState::end_shutdown, policy_.shutdown_timeout);
}

void JobState::end_shutdown() {
  if (shutdown_.killed) return;
  shutdown_.waits_for_save = processes_->needs_time_to_save();
  if (shutdown_.waits_for_save) {
    loop_.waits_for_save();
    return schedule(&JobState::end_shutdown, std::max(policy_.shutdown_timeout, kTimeBeforeKill));
  }
  if (const std::string who = processes_->still_running(); !who.empty()) {
    log::warn("killing {} still running after {}; raise --shutdown_timeout to allow more time", who,
              text::duration(policy_.shutdown_timeout));
  }
  const bool signalled_just_now = processes_->stop_waiting();
  if (!shutdown_.hung && !signalled_just_now) return kill();
  if (shutdown_.hung) processes_->request_stacks();
  schedule(&JobState::kill, kTimeBeforeKill);
}

void JobState::kill() {
  if (std::exchange(shutdown_.killed, true)) return;
  log::debug("killing");
  shutdown_.stopping = true;
  schedule(&JobState::abandon, policy_.kill_timeout);
  processes_->kill();
}

void JobState::abandon() { processes_->abandon(); }

// If whatever reads accel's output, such as a pager, stops reading, the ranks block in write() and
// can neither save a checkpoint nor exit. So while the job stops, accel checks for that every few
// seconds, and then discards the output.
void JobState::check_reader() {
  loop_.drop_stuck_output(phase_ == Phase::leaving);
  schedule(&JobState::check_reader, kWaitForReader);
}

void JobState::ended() {
  if (phase_ != Phase::running) return;
  phase_ = Phase::concluding;
  deadlines_.clear();
  if (abort_reason_) return leave(*abort_reason_);
  if (interrupts_ > 1) schedule(&JobState::leave_stopped, kWaitForLaunchers);
  workload_->conclude(stop_signal_);
}

void JobState::concluded(Report report) {
  if (phase_ != Phase::concluding && phase_ != Phase::preparing) return;
  // Exit if the job is over, or if this accel got a stop signal that the report already accounts
  // for. If that report still calls for a restart, the job is elastic, and the other machines
  // restart without this one.
  if (!report.restart.goes_on || (stop_signal_ != 0 && report.stop_signal != 0))
    return leave(std::move(report));
  report.note.clear();
  if (stop_signal_ != 0) {  // The signal came after the restart was decided.
    loop_.report(report);
    return leave_stopped();
  }
  phase_ = Phase::preparing;
  const double delay = report.uses_restart()
                           ? backoff_.next_delay(report.seconds, report.restart.streak.furthest)
                           : 0;
  if (report.uses_restart()) {
    report.note = fmt::format("restart {} of {}{}", report.restart.restarts, policy_.max_restarts,
                              delay > 0 ? " in " + text::duration(delay) : "");
  }
  schedule(&JobState::prepare, delay);
  loop_.report(report);
}

void JobState::aborted(const Error& error) {
  if (!abort_reason_) abort_reason_ = protocol::report_of(error);
  phase_ == Phase::running ? begin_grace() : leave(*abort_reason_);
}

void JobState::leave_stopped() { leave(stopped_by(stop_signal_)); }

void JobState::leave(Report report) {
  if (std::exchange(phase_, Phase::leaving) == Phase::leaving) return;
  deadlines_.clear();
  report.restart.goes_on = false;
  exit_code_ = report.exit_code;
  log::debug("leaving with exit code {}", exit_code_);
  loop_.report(report);
  workload_->leave(report, [this] {
    if (stop_signal_ != 0) check_reader();
    loop_.exit(exit_code_, /*after_output=*/true);
  });
}

void JobState::exit_now() { loop_.exit(exit_code_, /*after_output=*/false); }

}  // namespace accel::supervise
