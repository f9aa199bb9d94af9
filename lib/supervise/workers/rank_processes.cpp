#include "supervise/workers/rank_processes.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/process_tree.hpp"
#include "host/resources.hpp"
#include "plan/plan.hpp"

namespace accel::supervise {

RankProcesses::RankProcesses(const Shared& shared, const plan::Membership& membership)
    : shared_(shared),
      context_(shared.context),
      number_(membership.attempt),
      attempt_{contract::Board::create(shared.job.local_ranks)},
      listener_(
          context_, attempt_, [this] { context_.state.observed(); },
          std::bind_front(&Debugger::add, &debugger_)),
      debugger_(context_, attempt_, listener_, shared.ask_all),
      snapshots_(context_.io),
      evidence_(context_, attempt_, snapshots_),
      pending_stops_(context_.io, attempt_.workers),
      oom_kills_before_(host::Cgroup().oom_kills()),
      orphans_(context_.io, context_.children, context_.shutdown_timeout, membership.master_port,
               [this](pid_t pid) { return kind_of_orphan(pid); }),
      reap_timer_(context_.io),
      blocked_timer_(context_.io) {
  const plan::JobSpec& job = shared.job;
  attempt_.machine = {.host = job.host_name,
                      .python = job.python,
                      .machines = membership.machines,
                      .world_size = membership.world_size,
                      .store_port = membership.master_port};
  const plan::Channels channels{attempt_.board.path(), shared.error_folder, listener_.name()};
  std::vector<plan::RankPlan> plans = plan::assign(job, membership, context_.inherited, channels);
  for (const plan::RankPlan& rank : plans) {
    attempt_.workers.emplace_back(context_, shared.logs, membership, rank,
                                  job.options.supervision.failure_grace);
    shared.gpus.add(rank.device);
  }
  monitor_.emplace(context_.io, attempt_, evidence_, snapshots_, shared.gpus, shared.history);
  autosave_.emplace(context_.io, attempt_, membership, shared.checkpoints, shared.ask_all);
  checks_.emplace(context_.io, attempt_, membership, shared.findings, shared.ask_all);
  for (std::size_t slot = 0; Worker& worker : attempt_.workers) {
    worker.observation.on_other_message = [this, slot = slot++](const auto& message,
                                                                const auto& reply) {
      if (!checks_->handle(slot, message)) autosave_->handle(slot, message, reply);
    };
  }
  const auto start_failed = [this] {
    if (attempt_.running == 0) reap_in(0);
    context_.state.failed(/*may_be_victim=*/false);
  };
  starter_.emplace(context_, job, shared.preparation, attempt_, std::move(plans),
                   std::bind_front(&RankProcesses::worker_exited, this), start_failed);
}

void RankProcesses::worker_exited(Worker& worker) {
  worker.process.ended = worker.ended_at() - attempt_.began;
  const bool was_last = --attempt_.running == 0 && starter_->is_done();
  if (was_last) context_.state.exited();
  if (was_last || reap_timer_.running()) reap_in(0);
}

void RankProcesses::stop(int signal, StopReason reason) {
  starter_->cancel();
  debugger_.stop(signal, reason);
  if (reason > attempt_.board.stop_reason()) attempt_.board.set_stop_reason(reason);
  reap_in(0);
  const auto send = [=, this] {
    if (signal != 0) pending_stops_.signal_all(signal == SIGPIPE ? SIGTERM : signal, reason);
  };
  if (reason != StopReason::requested) return autosave_->after_rescue(send);
  if (signal == 0) return;
  for (Worker& worker : attempt_.workers)
    worker.process.stop_requested |=
        worker.running() && !worker.is_interrupted() && !worker.is_failing();
  snapshots_.when_idle([=, this] {
    // After Ctrl-C, or `quit` in a debugger, the user does not want to wait for a save.
    if (signal == SIGINT || signal == SIGQUIT || debugger_.has_quit()) return send();
    // Ranks that hang will not reach a point at which they can save together.
    const auto& stall = evidence_.progress().stall;
    stall && stall->warned ? autosave_->after_rescue(send) : autosave_->after_save(send);
  });
}

void RankProcesses::stop_hung() {
  attempt_.machine.hung_after = shared_.job.options.supervision.hang_timeout;
  evidence_.take_snapshots(/*for_warning=*/false, [this] {
    stop(0, StopReason::peer_failed);
    autosave_->after_rescue([this] { signal_hung_ranks(); });
  });
}

void RankProcesses::signal_hung_ranks() {
  for (int slot = 0; Worker& worker : attempt_.workers) {
    // A rank that reports progress through shared memory uses accel's C++ runtime. That catches
    // SIGTERM only to set a flag, so its handler does not count as clean-up below.
    const bool has_runtime = attempt_.board.progress(slot++).beats > 0;
    pending_stops_.add(worker, PendingStops::Wait::any_save, [&worker, has_runtime] {
      // A rank whose stack is still unknown gets SIGABRT, which makes it print the stack. If it has
      // its own SIGTERM handler it gets to run that first, and is aborted only if it then does not
      // exit.
      const bool cleans_up =
          catches_signal(worker.pid(), SIGTERM) && !has_runtime && !worker.holds_back(SIGTERM);
      worker.owes_stack() && !cleans_up ? worker.abort_with_stack() : worker.stop(SIGTERM);
    });
  }
  pending_stops_.poll();
  // A rank on another machine may be saving, and would free the ranks here when it exits.
  if (std::ssize(attempt_.workers) == attempt_.machine.world_size) watch_for_blocked_ranks();
}

void RankProcesses::watch_for_blocked_ranks() {
  constexpr double kTimeToAct = 1;
  blocked_timer_.start(kTimeToAct, [this, were_running = attempt_.running] {
    std::vector<Worker*> running;
    for (Worker& worker : attempt_.workers) {
      if (worker.running()) running.push_back(&worker);
    }
    if (running.empty() || are_gone_) return;
    snapshots_.request(std::move(running), {.only_threads = true}, [this, were_running] {
      // A rank that has just exited frees those that waited for it, so they get the time again.
      if (attempt_.running != were_running || !kill_blocked_ranks()) watch_for_blocked_ranks();
    });
  });
}

/// Kills the ranks and returns true if none of them can act on its SIGTERM, and none is saving.
/// Waiting for the shutdown timeout would then gain nothing.
bool RankProcesses::kill_blocked_ranks() {
  Connections connections(attempt_.machine.store_port);
  std::vector<std::pair<analysis::RankSnapshot, analysis::RankSnapshot>> snapshots;
  for (Worker& worker : attempt_.workers) {
    if (!worker.running()) continue;
    if (!worker.process.signalled || !worker.look_for_save(connections).empty()) return false;
    snapshots.emplace_back(worker.kept_snapshot(),
                           snapshot_of_capture(worker.observation.capture()));
  }
  if (!analysis::are_blocked(snapshots)) return false;
  log::info("killing {} that cannot act on SIGTERM while waiting in a collective", still_running());
  for (Worker& worker : attempt_.workers) worker.stop(SIGKILL);
  return true;
}

void RankProcesses::check_hang(std::function<void(const analysis::Outcome&)> then) {
  evidence_.take_snapshots(/*for_warning=*/true, [this, then = std::move(then)] {
    if (!are_gone_) then(evidence_.outcome_so_far());
  });
}

void RankProcesses::request_stacks() {
  for (Worker& worker : attempt_.workers) {
    if (worker.owes_stack()) worker.abort_with_stack();
  }
}

bool RankProcesses::stop_waiting() {
  const bool waited_for_ranks = pending_stops_.stop_waiting();
  return orphans_.stop_waiting() || waited_for_ranks;
}

void RankProcesses::kill() {
  starter_->cancel();
  // Kill the processes that ranks left behind before the ranks' process groups, so that accel can
  // still name in a warning those that are in such a group.
  orphans_.kill();
  orphans_.reap();
  Connections connections(attempt_.machine.store_port);
  for (Worker& worker : attempt_.workers) {
    worker.look_for_save(connections);
    worker.note_cut_save();
    worker.stop(SIGKILL, /*group=*/true);
  }
  reap_in(0);
}

void RankProcesses::abandon() {
  std::vector<pid_t> stuck = context_.children.orphans();
  for (Worker& worker : attempt_.workers) {
    if (!worker.running()) continue;
    stuck.push_back(worker.pid());
    context_.children.forget(worker.pid());
    worker.process.status = {.signal = SIGKILL};
  }
  log::warn("SIGKILL did not end pid {}, which is stuck in the kernel or belongs to another user",
            text::ranges(stuck));
  finish();
}

void RankProcesses::pass_on(int signal) {
  if (signal == SIGCONT && !attempt_.paused) return;
  if (signal == SIGTSTP || signal == SIGCONT) {
    attempt_.paused = signal == SIGTSTP;
    evidence_.check_progress(/*held_up=*/true);
  }
  if (signal == SIGCONT) starter_->resume();
  for (Worker& worker : attempt_.workers) {
    if (signal == SIGTSTP || signal == SIGCONT) worker.observation.time_meter.skip();
    if (signal == SIGWINCH) {
      worker.out.copy_window_size();
      worker.err.copy_window_size();
    }
    // Send SIGSTOP in place of SIGTSTP, which the kernel discards for a process group whose session
    // has no shell to resume it.
    worker.signal(signal == SIGTSTP ? SIGSTOP : signal,
                  /*group=*/signal != SIGUSR1 && signal != SIGUSR2);
  }
}

std::string RankProcesses::still_running() const {
  return attempt_.running > 0 ? text::count(attempt_.running, "rank") : "";
}

double RankProcesses::idle_for() {
  // Ranks that wait for a slow reader of their output, for the other ranks to start, for a person
  // at a debugger or for torch's profiler are not hung.
  const bool held_up = context_.consoles.is_full() || shared_.logs.is_behind() ||
                       !starter_->is_done() || debugger_.is_active();
  const bool profiled = monitor_->profiler().may_pause_ranks();
  evidence_.check_progress(held_up, profiled);
  // Neither a pause for a debugger nor the profiler's overhead says where the training's time goes.
  if (debugger_.is_job_paused() || profiled) {
    for (Worker& worker : attempt_.workers) worker.observation.time_meter.skip();
  }
  monitor_->resume();
  return evidence_.progress().idle();
}

Orphans::Kind RankProcesses::kind_of_orphan(pid_t pid) const {
  const pid_t group = getpgid(pid);
  const std::vector<pid_t> tree = tree_of(pid);
  const bool was_rank = std::ranges::any_of(attempt_.workers, [&](const Worker& worker) {
    return worker.is_interrupted() &&
           (group == worker.pid() || std::ranges::count(tree, worker.observation.pid()) > 0);
  });
  if (!was_rank) return Orphans::Kind::independent;
  return attempt_.board.stop_reason() == StopReason::requested && catches_signal(pid, SIGTERM)
             ? Orphans::Kind::handles_stop
             : Orphans::Kind::part_of_job;
}

// The kernel does not announce a new orphan, so reaping has to poll.
void RankProcesses::reap_in(double seconds) {
  reap_timer_.start(seconds, [this] {
    const bool has_orphans = orphans_.reap(/*ranks_run=*/attempt_.running > 0);
    if (attempt_.running == 0 && !has_orphans) return finish();
    reap_in(attempt_.running == 0 ? 0.005 : 0.05);
  });
}

void RankProcesses::finish() {
  if (std::exchange(are_gone_, true)) return;
  blocked_timer_.cancel();
  snapshots_.when_idle([this] {
    complete_outcome();
    examine_gpus([this] {
      reap_timer_.cancel();
      log::debug("attempt {}: ended", number_);
      context_.state.ended();
    });
  });
}

void RankProcesses::complete_outcome() {
  finish_output(attempt_.workers);
  analysis::Outcome& outcome = attempt_.machine;
  outcome.seconds = now() - attempt_.began;
  outcome.steps = attempt_.steps();
  outcome.cut_orphans = orphans_.cut_short();
  bool went_wrong = evidence_.progress().stall.has_value();
  for (Worker& worker : attempt_.workers) {
    if (worker.pid() == 0) continue;
    if (attempt_.board.stop_reason() == StopReason::requested) worker.take_exit_of_program();
    went_wrong |= !worker.process.status.ok();
  }
  evidence_.finish_ranks();
  // After a clean run, check progress once more, so that the seconds since the previous check are
  // added to the time in which the ranks made progress.
  if (!went_wrong) return evidence_.check_progress(/*held_up=*/false);
  const host::Cgroup cgroup;
  const auto oom_kills = cgroup.oom_kills();
  if (oom_kills && oom_kills_before_) outcome.oom_kills = *oom_kills - *oom_kills_before_;
  outcome.memory_limit = cgroup.memory_limit().value_or(0);
  const host::Space shm = host::shared_memory().value_or(host::Space{});
  outcome.shm_size = shm.total;
  outcome.shm_free = shm.free;
}

analysis::Outcome RankProcesses::final_outcome(int stop_signal) {
  attempt_.machine.stop_signal = stop_signal;
  analysis::Outcome outcome = evidence_.final_outcome();
  outcome.trainings = checks_->evidence();
  outcome.findings = shared_.findings.findings();
  return outcome;
}

void RankProcesses::examine_gpus(std::function<void()> then) {
  const std::vector<analysis::RankOutcome>& ranks = evidence_.finished_ranks();
  const auto failed = [](const analysis::RankOutcome& rank) { return !rank.status.ok(); };
  const bool requested = attempt_.board.stop_reason() == StopReason::requested;
  if (requested || std::ranges::none_of(ranks, failed)) return then();
  std::vector<int> pids(ranks.size());
  std::ranges::transform(ranks, pids.begin(), &analysis::RankOutcome::pid);
  shared_.gpus.examine(pids, [this, then = std::move(then)](const text::Strings& faults) {
    attempt_.machine.gpu_faults = faults;
    then();
  });
}

}  // namespace accel::supervise
