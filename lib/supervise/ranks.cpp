#include "supervise/ranks.hpp"

#include <algorithm>
#include <array>
#include <csignal>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/network.hpp"
#include "base/process_tree.hpp"
#include "host/resources.hpp"
#include "plan/plan.hpp"
#include "render/report.hpp"
#include "supervise/verdicts.hpp"

namespace accel::supervise {

Ranks::Ranks(const Context& context, const plan::JobSpec& job, const host::Host& host, Logs& logs,
             std::string error_folder)
    : context_(context),
      job_(job),
      logs_(logs),
      error_folder_(std::move(error_folder)),
      session_(rendezvous::open_session(context.io, context.children, job, host, *this)),
      gpus_(context.io, job, host),
      preparation_(context, job, gpus_,
                   [this](const std::string& fault) { session_->offer(fault); }),
      on_failure_(context, job.options.supervision.on_failure, job.options.supervision.hook_timeout,
                  /*shown=*/true),
      sweep_timer_(context.io),
      start_timer_(context.io),
      input_(context.io),
      metrics_timer_(context.io) {
  logs_.mark_as_latest();
  metrics_timer_.start(0.5, [this] { keep_metrics(/*ended=*/false); });
}

void Ranks::meet() {
  log::debug(fmt::format("attempt {}: meeting", session_->standing().attempt));
  session_->attend();
  on_failure_.when_idle([this] { preparation_.begin(); });
}

void Ranks::met(const plan::Membership& membership) {
  log::debug(fmt::format("attempt {}: this is machine {} of {}; rank 0 is at {}",
                         membership.attempt, membership.machine_rank, membership.machines,
                         endpoint_text(membership.master_addr, membership.master_port)));
  membership_ = membership;
  context_.state.met();
}

void Ranks::changed(const std::string& what) {
  log::info(what);
  context_.journal.add_change(what);
}

void Ranks::start() {
  attempt_ =
      std::make_unique<Attempt>(context_, job_.local_ranks, [this] { context_.state.observed(); });
  attempt_->outcome = {.host = job_.host_name,
                       .machines = membership_.machines,
                       .world_size = membership_.world_size,
                       .store_port = membership_.master_port};
  oom_kills_before_ = host::Cgroup().oom_kills();
  swept_ = false;
  orphans_.emplace(context_.io, context_.children, context_.shutdown_timeout,
                   membership_.master_port,
                   [this](pid_t pid) { return attempt_->kind_of_orphan(pid); });
  const plan::Channels channels{attempt_->board.path(), error_folder_, attempt_->observers->name()};
  due_ = plan::assign(job_, membership_, context_.inherited, channels);
  for (const plan::RankPlan& rank : due_) {
    attempt_->workers.emplace_back(context_, logs_, membership_, rank,
                                   job_.options.supervision.failure_grace);
    gpus_.add(rank.device);
  }
  std::ranges::reverse(due_);
  monitor_.emplace(context_.io, *attempt_, gpus_);
  start_timer_.start(0, [this] { start_some(); });
}

// Between these turns, the loop takes signals and keeps up its heartbeats.
void Ranks::start_some() {
  constexpr int kFewest = 8;
  constexpr double kLongestTurn = 0.05;
  if (attempt_->paused || due_.empty()) return;
  const double began = now();
  try {
    for (int count = 0; !due_.empty() && (count < kFewest || now() < began + kLongestTurn);
         ++count) {
      start_one(due_.back(), attempt_->workers[attempt_->workers.size() - due_.size()]);
      due_.pop_back();
    }
  } catch (const std::exception& error) {
    attempt_->outcome.start_error = error.what();
    attempt_->outcome.start_exit_code = exit_code_of(error);
    end_starting();
    if (attempt_->running == 0) sweep_in(0);
    return context_.state.failed(false);
  }
  due_.empty() ? end_starting() : start_timer_.start(0.001, [this] { start_some(); });
}

void Ranks::start_one(const plan::RankPlan& rank, Worker& worker) {
  const bool reads = job_.options.output.stdin_rank.value == rank.rank;
  worker.run(
      {.argv = rank.argv,
       .environment = plan::environment_of(rank, context_.inherited),
       .cpus = rank.cpus},
      reads ? input_.give_to(worker) : -1, preparation_.spawner(),
      [this, &worker] { context_.state.failed(analysis::is_consequence(worker.outcome)); },
      [this, &worker] { worker_exited(worker); });
  log::debug(fmt::format("pid {} is rank {}, on {}", worker.pid(), rank.rank, rank.device));
  ++attempt_->running;
}

void Ranks::end_starting() {
  start_timer_.cancel();
  for (; !due_.empty(); due_.pop_back())
    attempt_->workers[attempt_->workers.size() - due_.size()].call_off();
  preparation_.discard_rest();
}

void Ranks::worker_exited(Worker& worker) {
  worker.outcome.ended = worker.failed_at.value_or(now()) - attempt_->began;
  const bool last = --attempt_->running == 0 && due_.empty();
  if (last) context_.state.exited();
  if (last || sweep_timer_.running()) sweep_in(0);
}

void Ranks::stop(int signal, StopReason reason) {
  end_starting();
  if (reason > attempt_->board.stop_reason()) attempt_->board.set_stop_reason(reason);
  sweep_in(0);
  if (signal == 0) return;
  const auto send = [=, this] {
    attempt_->stop_ranks(signal == SIGPIPE ? SIGTERM : signal, reason);
  };
  if (reason != StopReason::requested) return send();
  for (Worker& worker : attempt_->workers)
    worker.outcome.stop_requested |=
        worker.running() && !worker.is_interrupted() && !worker.is_failing();
  attempt_->inspector.when_idle(send);
}

void Ranks::survey() {
  attempt_->outcome.warned = true;
  attempt_->inspect([this] {
    if (!swept_) session_->share(encode_outcome(attempt_->outcome_so_far()));
  });
}

std::string Ranks::explain(const std::vector<std::string>& outcomes) {
  return explain_stall(outcomes);
}

void Ranks::surveyed(const std::string& explanation) {
  const render::HangWarning stall = stall_in(explanation);
  context_.state.surveyed(stall.text, stall.summary_key);
}

void Ranks::stop_hung() {
  attempt_->outcome.hung_after = job_.options.supervision.hang_timeout;
  attempt_->inspect([this] {
    stop(0, StopReason::peer_failed);
    for (Worker& worker : attempt_->workers) {
      attempt_->pending_stops.add(worker, PendingStops::Wait::any_save, [&worker] {
        // A program with its own SIGTERM handler gets to run it, and is asked for its stack only if
        // it then does not exit.
        const bool cleans_up =
            catches_signal(worker.pid(), SIGTERM) && worker.outcome.position.step < 0;
        worker.owes_stack() && !cleans_up ? worker.abort_with_stack() : worker.stop(SIGTERM);
      });
    }
    attempt_->pending_stops.poll();
  });
}

void Ranks::request_stacks() {
  for (Worker& worker : attempt_->workers) {
    if (worker.owes_stack()) worker.abort_with_stack();
  }
}

bool Ranks::stop_waiting() {
  const bool ranks_waited = attempt_->pending_stops.stop_waiting();
  return orphans_->stop_waiting() || ranks_waited;
}

void Ranks::kill() {
  end_starting();
  orphans_->kill();
  orphans_->sweep();  // It names those that the signals below would end in silence.
  Connections connections(membership_.master_port);
  for (Worker& worker : attempt_->workers) {
    worker.look_for_save(connections);
    worker.note_cut_save();
    worker.stop(SIGKILL, /*group=*/true);
  }
  sweep_in(0);
}

void Ranks::abandon() {
  std::vector<pid_t> stuck = context_.children.orphans();
  for (Worker& worker : attempt_->workers) {
    if (!worker.running()) continue;
    stuck.push_back(worker.pid());
    context_.children.forget(worker.pid());
    worker.outcome.status = {.signal = SIGKILL};
  }
  log::warn(
      fmt::format("SIGKILL did not end pid {}, which is stuck in the kernel or not ours to kill",
                  text::ranges(stuck)));
  finish();
}

void Ranks::pass_on(int signal) {
  if (signal == SIGCONT && !attempt_->paused) return;
  if (signal == SIGTSTP || signal == SIGCONT) {
    attempt_->paused = signal == SIGTSTP;
    attempt_->look_for_progress(/*excused=*/true);
  }
  if (signal == SIGCONT) {
    start_timer_.start(0, [this] { start_some(); });
    input_.guard();
  }
  for (Worker& worker : attempt_->workers) {
    if (signal == SIGWINCH) {
      worker.out.copy_window_size();
      worker.err.copy_window_size();
    }
    // The kernel discards SIGTSTP for a group whose session has no shell to resume it.
    worker.signal(signal == SIGTSTP ? SIGSTOP : signal,
                  /*group=*/signal != SIGUSR1 && signal != SIGUSR2);
  }
}

std::string Ranks::still_running() const {
  return attempt_->running > 0 ? text::count(attempt_->running, "rank") : "";
}

double Ranks::idle_for() {
  // Ranks that wait for a slow reader of their output are not hung.
  attempt_->look_for_progress(/*excused=*/context_.consoles.is_full() || logs_.is_behind() ||
                              !due_.empty());
  monitor_->resume();
  return attempt_->idle_for();
}

void Ranks::sweep_in(double seconds) {
  sweep_timer_.start(seconds, [this] { sweep(); });
}

void Ranks::sweep() {
  const bool any_left = orphans_->sweep(/*ranks_run=*/attempt_->running > 0);
  if (attempt_->running == 0 && !any_left) return finish();
  sweep_in(attempt_->running == 0 ? 0.005 : 0.05);  // No event tells of a new orphan.
}

void Ranks::finish() {
  if (std::exchange(swept_, true)) return;
  attempt_->inspector.when_idle([this] {
    record_outcome();
    examine_gpus([this] {
      sweep_timer_.cancel();
      start_timer_.cancel();
      input_.take_back();
      log::debug(fmt::format("attempt {}: ended", membership_.attempt));
      context_.state.ended();
    });
  });
}

void Ranks::conclude(int stop_signal) {
  attempt_->outcome.stop_signal = stop_signal;
  session_->conclude(encode_outcome(attempt_->outcome));
}

rendezvous::Verdict Ranks::judge(const std::vector<std::string>& outcomes,
                                 const rendezvous::AttemptContext& circumstances) {
  Judgement judgement =
      judge_attempt(outcomes, circumstances, job_.options.supervision.max_restarts);
  own_report_ = std::move(judgement.report);
  return judgement.verdict;
}

void Ranks::concluded(const rendezvous::Verdict& verdict) {
  using render::Ending;
  const rendezvous::RestartDecision& ruling = verdict.ruling;
  render::Report report = report_in(verdict);
  if (own_report_ && own_report_->attempt == report.attempt) report.json = own_report_->json;
  own_report_.reset();
  preparation_.cancel();
  context_.journal.add(report);
  judged_attempt_ = report.attempt;
  const bool costs = ruling.goes_on && report.ending != Ending::regrouped;
  if (costs && job_.can_preload && !job_.options.program.preload) {
    const std::string advice = context_.journal.advise_preloading(report);
    if (!advice.empty()) report.text += "\n\n  " + advice;
  }
  keep_attempt_report(/*final=*/!ruling.goes_on);
  const std::array failures{Ending::failed, Ending::hung, Ending::not_started};
  if (std::ranges::count(failures, report.ending) > 0) run_failure_hook(!ruling.goes_on);
  if (context_.journal.is_report_due()) keep_run_report(/*final=*/false);
  orphans_.reset();
  monitor_.reset();
  attempt_.reset();
  context_.state.concluded(
      {.exit_code = report.exit_code,
       .text = report.text,
       .note = logs_.folder().empty() ? "" : "the logs and the report are in " + logs_.folder(),
       .judged = true,
       .restartable = ruling.goes_on,
       .seconds = report.seconds,
       .restart = costs ? std::optional(ruling.restarts) : std::nullopt,
       .knows_of_stop = report.stop_signal != 0});
}

void Ranks::leave(const Result& why, const std::function<void()>& done) {
  preparation_.cancel();
  if (!why.judged) context_.journal.break_off(why.exit_code, why.text);
  keep_run_report(/*final=*/true);
  if (!why.judged && session_->standing().running && why.exit_code < kExitSignalBase)
    run_failure_hook(/*final=*/true);
  keep_metrics(/*ended=*/true);
  on_failure_.when_idle([] {});  // In place of getting ready.
  session_->leave(Error(why.judged ? "" : why.text, why.exit_code), [this, done] {
    on_failure_.when_idle(
        [this, done] { end_leftovers_of_hook([this, done] { await_logs(done); }); });
  });
}

// Those of earlier runs of the hook have ended with the attempt that followed them.
void Ranks::end_leftovers_of_hook(const std::function<void()>& then) {
  if (!on_failure_.has_run()) return then();
  preparation_.discard_rest();
  orphans_.emplace(context_.io, context_.children, context_.shutdown_timeout, 0,
                   [](pid_t) { return Orphans::Kind::independent; });
  orphans_->end_all([this, then] {
    on_failure_.close_output();
    then();
  });
}

void Ranks::await_logs(const std::function<void()>& then) {
  logs_.is_settled() ? then() : metrics_timer_.start(0.001, [this, then] { await_logs(then); });
}

}  // namespace accel::supervise
