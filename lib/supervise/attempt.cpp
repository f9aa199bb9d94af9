#include "supervise/attempt.hpp"

#include <sys/resource.h>

#include <csignal>

#include <fmt/format.h>

#include "base/children.hpp"
#include "base/log.hpp"
#include "base/os/error.hpp"
#include "base/process_tree.hpp"
#include "diagnose/report.hpp"
#include "host/resources.hpp"
#include "plan/plan.hpp"

namespace accel::supervise {
namespace {

using contract::StopReason;

/// How long a process may take to die of SIGKILL. One that is stuck in a driver never does.
constexpr double kKillTimeout = 30;
/// How long a process that is about to be killed may take to print its stack.
constexpr double kStackTimeout = 1;

/// Python's faulthandler and accel's runtime both print a stack on SIGABRT.
void ask_for_stack(Worker& worker) {
  const rlimit no_core{0, 0};
  prlimit(worker.pid(), RLIMIT_CORE, &no_core, nullptr);
  worker.stop(SIGABRT);
}

}  // namespace

Attempt::Attempt(const Stage& stage, int local_ranks, Events events)
    : stage_(stage),
      events_(std::move(events)),
      board_(contract::Board::create(local_ranks)),
      outcome_{.host = stage.job.host_name},
      oom_kills_before_(host::Cgroup().oom_kills()),
      kill_timer_(stage.io),
      sweep_timer_(stage.io) {}

void Attempt::start(const plan::Membership& membership, const std::string& error_folder) {
  const plan::LaunchPlan plan =
      plan::assign(stage_.job, membership, stage_.inherited, {board_.path(), error_folder});
  Environment environment = stage_.inherited;
  for (const std::string& name : plan.unset) environment.erase(name);
  try {
    for (const plan::RankPlan& rank : plan.ranks) {
      Worker& worker = workers_.emplace_back(stage_, membership.attempt, running_, rank);
      worker.start(rank, environment, [this, &worker] { worker_exited(worker); });
      ++running_;
    }
  } catch (const std::exception& error) {
    outcome_.start_error = error.what();
    outcome_.start_exit_code = exit_code_of(error);
    events_.failed(false);
  }
}

void Attempt::worker_exited(Worker& worker) {
  --running_;
  diagnose::RankOutcome& rank = worker.outcome();
  rank.ended = now() - began_;
  if (!rank.status.ok() && !rank.signalled) events_.failed(diagnose::is_consequence(rank));
  if (running_ == 0) begin_stopping(StopReason::none);
  if (stopping_) sweep_timer_.start(0, [this] { sweep(); });
}

void Attempt::begin_stopping(StopReason reason) {
  if (reason > board_.stop_reason()) board_.set_stop_reason(reason);
  if (std::exchange(stopping_, true)) return;
  kill_timer_.start(stage_.job.supervision.shutdown_timeout, [this] {
    if (running_ > 0) {
      log::warn(fmt::format("killing {} still running after {}; --shutdown_timeout allows longer",
                            text::count(running_, "rank"),
                            text::duration(stage_.job.supervision.shutdown_timeout)));
    }
    if (outcome_.hung_after == 0) return kill();
    for (Worker& worker : workers_) {
      if (worker.running() && catches_signal(worker.pid(), SIGABRT)) ask_for_stack(worker);
    }
    kill_timer_.start(kStackTimeout, [this] { kill(); });
  });
  sweep_timer_.start(0, [this] { sweep(); });
}

void Attempt::stop(int signal, StopReason reason) {
  // Ranks that are already stopping get no second signal because a peer failed meanwhile.
  const bool needless = stopping_ && reason == StopReason::peer_failed;
  begin_stopping(reason);
  if (needless || !signals_sent_.insert(signal).second) return;
  // What a terminal sends goes to the whole group, as it would without accel. SIGTERM goes to the
  // rank alone, which may need its data loader workers to save; they are swept up after it.
  const bool group = signal == SIGINT || signal == SIGQUIT || signal == SIGHUP;
  for (Worker& worker : workers_) {
    // One that is already dead has failed by itself, although its exit is still to be handled.
    if (worker.running() && process_state(worker.pid()) != 'Z') worker.stop(signal, group);
  }
}

void Attempt::stop_hung() {
  if (stopping_) return;
  outcome_.hung_after = stage_.job.supervision.hang_timeout;
  const double moment = now();
  for (int slot = 0; Worker& worker : workers_) {
    diagnose::RankOutcome& rank = worker.outcome();
    rank.progress = board_.progress(slot++);
    rank.silent_for = moment - worker.last_output();
    if (worker.running()) rank.state = process_state(worker.pid());
  }
  begin_stopping(StopReason::peer_failed);
  for (Worker& worker : workers_) {
    if (!worker.running()) continue;
    // A program with its own SIGTERM handler gets to run it, and is asked for its stack only if it
    // then does not exit.
    const bool cleans_up =
        catches_signal(worker.pid(), SIGTERM) && worker.outcome().progress.beats == 0;
    if (catches_signal(worker.pid(), SIGABRT) && !cleans_up) {
      ask_for_stack(worker);
    } else {
      worker.stop(SIGTERM);
    }
  }
}

void Attempt::kill() {
  begin_stopping(StopReason::none);
  kill_timer_.cancel();
  if (!killed_at_) killed_at_ = now();
  for (Worker& worker : workers_) worker.stop(SIGKILL, /*group=*/true);
}

void Attempt::pass_on(int signal) {
  if (signal == SIGCONT && !paused_) return;
  if (signal == SIGTSTP || signal == SIGCONT) {
    paused_ = signal == SIGTSTP;
    last_progress_ = now();
  }
  for (Worker& worker : workers_) {
    switch (signal) {
      case SIGWINCH: worker.window_resized(); break;
      // The kernel discards SIGTSTP for a group whose session has no shell to resume it.
      case SIGTSTP: worker.signal(SIGSTOP, /*group=*/true); break;
      case SIGCONT: worker.signal(SIGCONT, /*group=*/true); break;
      default: worker.signal(signal);
    }
  }
}

double Attempt::idle_for() {
  std::uint64_t beats = 0;
  for (int slot = 0; const Worker& worker : workers_) {
    const std::uint64_t its_beats = board_.progress(slot++).beats;
    if (its_beats == 0) last_progress_ = std::max(last_progress_, worker.last_output());
    beats += its_beats;
  }
  // Ranks that wait for the user, or for a slow reader of their output, are not hung.
  const bool excused =
      paused_ || stage_.consoles.out().is_full() || stage_.consoles.err().is_full();
  if (std::exchange(beats_, beats) != beats || excused) last_progress_ = now();
  return now() - last_progress_;
}

void Attempt::sweep() {
  // The orphans of ranks become this process's children, whatever group or session they moved to.
  const std::vector<pid_t> strays = stage_.children.strays();
  for (const pid_t stray : strays) {
    if (killed_at_) {
      ::kill(stray, SIGKILL);
    } else if (strays_told_.insert(stray).second) {
      ::kill(stray, SIGTERM);
      ::kill(stray, SIGCONT);
    }
  }
  if (running_ == 0 && strays.empty()) return finish();
  if (killed_at_ && now() - *killed_at_ > kKillTimeout) {
    std::vector<int> stuck(strays.begin(), strays.end());
    for (Worker& worker : workers_) {
      if (!worker.running()) continue;
      stuck.push_back(worker.pid());
      stage_.children.forget(worker.pid());
      worker.outcome().status = {.signal = SIGKILL};
    }
    log::warn(
        fmt::format("SIGKILL did not end pid {}, which is stuck in the kernel or not ours to kill",
                    text::ranges(stuck)));
    return finish();
  }
  // No event tells of a new orphan.
  sweep_timer_.start(running_ == 0 ? 0.005 : 0.05, [this] { sweep(); });
}

void Attempt::finish() {
  kill_timer_.cancel();
  for (const bool only_mid_line : {true, false}) {
    for (Worker& worker : workers_) {
      for (Relay* relay : {&worker.out(), &worker.err()}) {
        if (!only_mid_line || relay->is_mid_line()) relay->finish();
      }
    }
  }
  outcome_.seconds = now() - began_;
  bool troubled = false;
  for (Worker& worker : workers_) {
    if (worker.pid() == 0) continue;
    if (!worker.outcome().status.ok() || outcome_.hung_after > 0) {
      worker.hear_last_words();
      troubled = true;
    }
    outcome_.ranks.push_back(worker.outcome());
  }
  if (troubled) {
    const host::Cgroup cgroup;
    const auto oom_kills = cgroup.oom_kills();
    if (oom_kills && oom_kills_before_) outcome_.oom_kills = *oom_kills - *oom_kills_before_;
    outcome_.memory_limit = cgroup.memory_limit().value_or(0);
    const host::Space shm = host::shared_memory().value_or(host::Space{});
    outcome_.shm_size = shm.total;
    outcome_.shm_free = shm.free;
  }
  events_.ended(outcome_);
}

}  // namespace accel::supervise
