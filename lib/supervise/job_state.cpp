#include "supervise/job_state.hpp"

#include <algorithm>
#include <cmath>
#include <csignal>

#include <fmt/format.h>

#include "base/log.hpp"

namespace accel::supervise {
namespace {

/// How long ranks are left alone after what looks like a consequence, so that its cause can exit.
constexpr double kWaitForCause = 10;
/// How long a job that was told to stop waits for a reader of its output.
constexpr double kWaitForReader = 3;
/// A job that has been idle for this long when a signal stops it is asked what it waited for.
constexpr double kSuspiciousIdleTime = 10;
/// How long the other launchers are waited for after a second Ctrl-C.
constexpr double kWaitForLaunchers = 1;
/// An attempt that is shorter than this has died young.
constexpr double kYoung = 10;

/// A restart comes at once, unless attempts keep dying young.
double pause_after(int young_deaths) {
  constexpr double kShortest = 0.1, kLongest = 5;
  return young_deaths < 2 ? 0 : std::min(std::ldexp(kShortest, young_deaths - 2), kLongest);
}

}  // namespace

Result stopped_by(int signal) {
  return {kExitSignalBase + signal, signal == SIGPIPE ? "" : "stopped by " + signal_name(signal)};
}

void show(const Result& result) {
  if (result.text.empty()) return;
  log::say(result.level, result.text);
  if (!result.note.empty())
    log::say(result.restartable ? log::Level::warning : log::Level::info, result.note);
}

void JobState::start(Workload& workload) {
  workload_ = &workload;
  meet();
}

analysis::MachineStatus JobState::status() const {
  const bool runs = phase_ == Phase::running;
  const bool stops = runs && (attempt_.stopping || attempt_.failing);
  return {.state = phase_ == Phase::meeting ? "meeting"
                   : stops                  ? "stopping"
                   : runs                   ? "running"
                                            : "ending",
          .max_restarts = policy_.max_restarts,
          .idle = runs ? attempt_.idle : -1,
          .warned = runs && attempt_.idleness != Idleness::moving};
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

void JobState::meet() { workload_->meet(); }

void JobState::met() {
  if (phase_ != Phase::meeting) return;
  log::debug("starting");
  phase_ = Phase::running;
  attempt_ = {.check_due = loop_.now(), .resumed_at = loop_.now()};
  workload_->start();
  if (suspended_) workload_->pass_on(SIGTSTP);
  check_progress();
}

void JobState::failed(bool may_be_victim) {
  if (attempt_.announced_failure) return;
  if (may_be_victim && attempt_.failing) return;
  attempt_.announced_failure = !may_be_victim;
  workload_->announce({may_be_victim ? Notice::Kind::lost_peer : Notice::Kind::failed});
  may_be_victim ? await_cause() : begin_grace();
}

void JobState::await_cause() {
  if (std::exchange(attempt_.failing, true)) return;
  if (!attempt_.stopping) workload_->inspect();
  schedule(&JobState::stop_without_cause, std::max(kWaitForCause, policy_.failure_grace));
}

void JobState::stop_without_cause() {
  if (!is_scheduled(&JobState::stop_after_failure)) stop_after_failure();
}

void JobState::begin_grace() {
  attempt_.failing = true;
  if (policy_.failure_grace == 0) return stop_after_failure();
  schedule(&JobState::stop_after_failure, policy_.failure_grace);
}

void JobState::noticed(const Notice& notice) {
  // A machine whose ranks have finished still shows why the others are stuck.
  if (phase_ == Phase::concluding && notice.kind == Notice::Kind::idle)
    attempt_.idleness = notice.idleness;
  if (phase_ != Phase::running) return;
  switch (notice.kind) {
    case Notice::Kind::failed:
    case Notice::Kind::departed: begin_grace(); break;
    case Notice::Kind::cut_off:
      attempt_.failing = true;
      kill();
      break;
    case Notice::Kind::regroup:
      if (!attempt_.stopping && !attempt_.failing) stop(SIGTERM, StopReason::requested);
      break;
    case Notice::Kind::lost_peer: await_cause(); break;
    case Notice::Kind::idle: take_idleness(notice.idleness); break;
    case Notice::Kind::signalled:
      stop(stops_job(notice.signal) ? notice.signal : SIGTERM, StopReason::requested);
  }
}

void JobState::observed() {
  if (phase_ != Phase::running || std::exchange(attempt_.observed, true)) return;
  std::erase_if(deadlines_,
                [](const auto& entry) { return entry.second == &JobState::check_progress; });
  check_progress();
}

void JobState::check_progress() {
  if (attempt_.stopping || attempt_.failing) return;
  double interval = attempt_.observed ? 1 : 10;
  for (const double limit : {policy_.hang_warning, policy_.hang_timeout}) {
    if (limit > 0) interval = std::clamp(limit / 10, 0.01, interval);
  }
  schedule(&JobState::check_progress, interval);
  // A check that comes this late means that the whole job was suspended, ranks and all.
  constexpr double kMuchTooLate = 1;
  const double now = loop_.now();
  if (now - std::exchange(attempt_.check_due, now + interval) > kMuchTooLate)
    attempt_.resumed_at = now;

  attempt_.idle = std::min(workload_->idle_for(), now - attempt_.resumed_at);
  const auto is_past = [this](double limit) { return limit > 0 && attempt_.idle >= limit; };
  const Idleness idleness = is_past(policy_.hang_timeout)   ? Idleness::past_timeout
                            : is_past(policy_.hang_warning) ? Idleness::past_warning
                                                            : Idleness::moving;
  if (std::exchange(attempt_.own_idleness, idleness) == idleness) return;
  // A job hangs only if every machine does, since often just rank 0 prints.
  policy_.alone ? take_idleness(idleness)
                : workload_->announce({.kind = Notice::Kind::idle, .idleness = idleness});
}

void JobState::take_idleness(Idleness idleness) {
  const Idleness before = std::exchange(attempt_.idleness, idleness);
  if (attempt_.stopping || attempt_.failing) return;
  if (idleness == Idleness::past_timeout) {
    log::debug("no machine makes progress; stopping");
    attempt_.hung = true;
    begin_stopping();
    workload_->stop_hung();
  } else if (idleness == Idleness::past_warning && before == Idleness::moving) {
    workload_->survey();
  } else if (idleness == Idleness::moving && std::exchange(attempt_.warning_stands, false)) {
    loop_.report(
        {.text = "the job makes progress again", .restartable = true, .level = log::Level::info});
  }
}

void JobState::surveyed(const std::string& explanation, const std::string& summary_key) {
  const bool current = attempt_.idleness != Idleness::moving && !attempt_.hung && stop_signal_ == 0;
  if (!current || !attempt_.explained.insert(summary_key).second) return;
  attempt_.warning_stands = true;
  loop_.report(
      {.text = explanation +
               (policy_.hang_timeout > 0
                    ? fmt::format("\n\n  the job runs on, until --hang_timeout ends it after {}",
                                  text::duration(policy_.hang_timeout))
                    : "\n\n  the job runs on; --hang_timeout would end it"),
       .restartable = true,
       .level = log::Level::warning});
}

bool JobState::stops_job(int signal) const {
  return signal == SIGPIPE || std::ranges::count(policy_.stop_signals, signal) > 0;
}

void JobState::signalled(int signal) {
  log::debug("got " + signal_name(signal));
  if (signal == SIGKILL) return loop_.exit(kExitSignalBase + SIGKILL, /*after_output=*/false);
  if (stops_job(signal)) return stop_on(signal);
  if (signal == SIGTSTP || signal == SIGCONT) suspended_ = signal == SIGTSTP;
  if (phase_ == Phase::running) workload_->pass_on(signal);
}

void JobState::stop_on(int signal) {
  // Ctrl-C also ends the reader of a pipe, and that must not disturb the save which it began.
  if (signal == SIGPIPE && stop_signal_ != 0) return;
  const bool first = stop_signal_ == 0 || stop_signal_ == SIGPIPE;
  if (first) stop_signal_ = signal;
  if (signal == SIGINT) ++interrupts_;
  if (phase_ == Phase::meeting) return leave_stopped();
  if (phase_ == Phase::leaving)
    return first ? check_reader() : schedule(&JobState::exit_now, kWaitForReader);

  // A machine whose ranks have finished stays, so that those of the others can still save.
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

void JobState::stop_after_failure() { stop(SIGTERM, StopReason::peer_failed); }

void JobState::stop(int signal, StopReason reason) {
  if (signal == SIGPIPE && (attempt_.stopping || attempt_.failing)) return;
  // What is already stopping gets no second signal because a peer failed meanwhile.
  const bool needless = attempt_.stopping && reason == StopReason::peer_failed;
  const bool sends = !needless && attempt_.signals_sent.insert(signal).second;
  if (sends) log::debug("stopping with " + signal_name(signal));
  const bool stuck = attempt_.idle >= kSuspiciousIdleTime || attempt_.idleness != Idleness::moving;
  if (stuck && !attempt_.stopping && !attempt_.failing) workload_->inspect();
  begin_stopping();
  workload_->stop(sends ? signal : 0, reason);
}

void JobState::exited() { begin_stopping(); }

void JobState::begin_stopping() {
  if (std::exchange(attempt_.stopping, true)) return;
  schedule(&JobState::end_shutdown, policy_.shutdown_timeout);
}

void JobState::end_shutdown() {
  if (attempt_.killed) return;
  if (const std::string who = workload_->still_running(); !who.empty()) {
    log::warn(fmt::format("killing {} still running after {}; --shutdown_timeout allows longer",
                          who, text::duration(policy_.shutdown_timeout)));
  }
  const bool signalled_just_now = workload_->stop_waiting();
  if (!attempt_.hung && !signalled_just_now) return kill();
  if (attempt_.hung) workload_->request_stacks();
  schedule(&JobState::kill, kTimeBeforeKill);
}

void JobState::kill() {
  if (std::exchange(attempt_.killed, true)) return;
  log::debug("killing");
  attempt_.stopping = true;
  schedule(&JobState::abandon, policy_.kill_timeout);
  workload_->kill();
}

void JobState::abandon() { workload_->abandon(); }

// Processes that wait to write could neither save nor exit.
void JobState::check_reader() {
  loop_.drop_stuck_output(phase_ == Phase::leaving);
  schedule(&JobState::check_reader, kWaitForReader);
}

void JobState::ended() {
  if (phase_ != Phase::running) return;
  phase_ = Phase::concluding;
  deadlines_.clear();
  if (breakage_) return leave(*breakage_);
  if (interrupts_ > 1) schedule(&JobState::leave_stopped, kWaitForLaunchers);
  workload_->conclude(stop_signal_);
}

void JobState::concluded(Result result) {
  if (phase_ != Phase::concluding && phase_ != Phase::meeting) return;
  // A signal may have come too late for the verdict.
  if (result.restartable && stop_signal_ != 0 && !result.knows_of_stop) {
    result.note.clear();
    loop_.report(result);
    return leave_stopped();
  }
  if (!result.restartable || stop_signal_ != 0) return leave(std::move(result));
  phase_ = Phase::meeting;
  double pause = 0;
  result.note.clear();
  if (result.restart) {
    young_deaths_ = result.seconds < kYoung ? young_deaths_ + 1 : 0;
    pause = pause_after(young_deaths_);
    result.note = fmt::format("restart {} of {}{}", *result.restart, policy_.max_restarts,
                              pause > 0 ? " in " + text::duration(pause) : "");
  }
  schedule(&JobState::meet, pause);
  loop_.report(result);
}

void JobState::broke(const Error& error) {
  if (!breakage_) breakage_ = {error.exit_code(), error.what()};
  phase_ == Phase::running ? begin_grace() : leave(*breakage_);
}

void JobState::leave_stopped() { leave(stopped_by(stop_signal_)); }

void JobState::leave(Result result) {
  if (std::exchange(phase_, Phase::leaving) == Phase::leaving) return;
  deadlines_.clear();
  result.restartable = false;
  exit_code_ = result.exit_code;
  log::debug(fmt::format("leaving with exit code {}", exit_code_));
  loop_.report(result);
  workload_->leave(result, [this] {
    if (stop_signal_ != 0) check_reader();
    loop_.exit(exit_code_, /*after_output=*/true);
  });
}

void JobState::exit_now() { loop_.exit(exit_code_, /*after_output=*/false); }

}  // namespace accel::supervise
