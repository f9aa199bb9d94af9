#include "supervise/ranks.hpp"

#include <unistd.h>

#include <csignal>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/network.hpp"
#include "base/process_tree.hpp"
#include "diagnose/report.hpp"
#include "host/resources.hpp"
#include "plan/plan.hpp"

namespace accel::supervise {
namespace {

/// Imports from a cluster's file system can take minutes.
constexpr double kLongestImport = 600;
constexpr double kWaitForSnapshots = 3;

std::string encode_outcome(const diagnose::Outcome& outcome) {
  return diagnose::encode(outcome, rendezvous::kLargestOutcome / 16);
}

std::vector<diagnose::Outcome> decode_outcomes(const std::vector<std::string>& messages) {
  std::vector<diagnose::Outcome> outcomes;
  std::ranges::transform(messages, std::back_inserter(outcomes), diagnose::decode);
  return outcomes;
}

}  // namespace

Ranks::Ranks(const Context& context, const plan::JobSpec& job, const host::Host& host, Logs& logs,
             std::string error_folder)
    : context_(context),
      job_(job),
      logs_(logs),
      error_folder_(std::move(error_folder)),
      session_(rendezvous::open_session(context.io, context.children, job, host, *this)),
      sweep_timer_(context.io),
      inspection_(context.io) {}

void Ranks::met(const plan::Membership& membership) {
  log::debug(fmt::format("this is machine {} of {}; rank 0 is at {}", membership.machine_rank,
                         membership.machines,
                         endpoint_text(membership.master_addr, membership.master_port)));
  membership_ = membership;
  context_.state.met();
}

void Ranks::start() {
  attempt_ = std::make_unique<Attempt>(
      Attempt{contract::Board::create(job_.local_ranks),
              {.host = job_.host_name, .store_port = membership_.master_port},
              host::Cgroup().oom_kills()});
  try {
    attempt_->observers =
        std::make_unique<Observers>(context_.io, std::bind_front(&Ranks::greet, this));
    const plan::Channels channels{attempt_->board.path(), error_folder_,
                                  attempt_->observers->name()};
    for (const plan::RankPlan& rank :
         plan::assign(job_, membership_, context_.inherited, channels)) {
      // The supervisor's session has no controlling terminal, so this rank can read the user's
      // terminal without being in its foreground group.
      const int input = job_.options.output.stdin_rank.value == rank.rank ? STDIN_FILENO : -1;
      Worker& worker = attempt_->workers.emplace_back(context_, logs_, membership_.attempt, rank,
                                                      job_.options.supervision.failure_grace);
      worker.run(
          {.argv = rank.argv,
           .environment = plan::environment_of(rank, context_.inherited),
           .cpus = rank.cpus},
          input,
          [this, &worker] { context_.state.failed(diagnose::is_consequence(worker.outcome)); },
          [this, &worker] { worker_exited(worker); });
      log::debug(fmt::format("pid {} is rank {}, on {}", worker.pid(), rank.rank, rank.device));
      ++attempt_->running;
    }
  } catch (const std::exception& error) {
    attempt_->outcome.start_error = error.what();
    attempt_->outcome.start_exit_code = exit_code_of(error);
    context_.state.failed(false);
  }
}

void Ranks::greet(const std::shared_ptr<Observed>& process) {
  const contract::Hello& hello = process->hello;
  if (hello.role == "store") {
    log::debug(fmt::format("pid {} is ready to host the workers' store", process->pid));
    attempt_->store_hosts.insert(process->pid);
  } else if (hello.slot >= 0 && hello.slot < std::ssize(attempt_->workers)) {
    Worker& worker = attempt_->workers[hello.slot];
    worker.observation.add(process, worker.pid());
  }
}

void Ranks::worker_exited(Worker& worker) {
  worker.outcome.ended = worker.failed_at.value_or(now()) - attempt_->began;
  if (--attempt_->running == 0) context_.state.exited();
  if (attempt_->running == 0 || sweep_timer_.running()) sweep_in(0);
}

void Ranks::stop(int signal, StopReason reason) {
  if (reason > attempt_->board.stop_reason()) attempt_->board.set_stop_reason(reason);
  sweep_in(0);
  if (signal == 0) return;
  // What a terminal sends goes to the whole group, as it would without accel. SIGTERM goes to the
  // rank alone, which may need its data loader workers to save; they are swept up after it.
  const bool group = signal == SIGINT || signal == SIGQUIT || signal == SIGHUP;
  const auto send = [=, this] {
    for (Worker& worker : attempt_->workers) {
      // One that is already dead has failed by itself, although its exit is still to be handled.
      if (!worker.running() || process_state(worker.pid()) == 'Z') continue;
      if (worker.is_failing() && reason == StopReason::peer_failed) continue;
      worker.stop(signal == SIGPIPE ? SIGTERM : signal, group);
    }
  };
  reason == StopReason::requested ? when_inspected(send) : send();
}

void Ranks::inspect() {
  if (inspection_.running()) return;
  log::debug("asking the ranks where they stand");
  attempt_->outcome.idle = now() - attempt_->worked_at.value_or(attempt_->began);
  for (Worker& worker : attempt_->workers) worker.observation.request_snapshots();
  await_snapshots(now() + kWaitForSnapshots);
}

void Ranks::await_snapshots(double deadline) {
  bool all = true;
  for (Worker& worker : attempt_->workers) all &= worker.observation.has_snapshots();
  if (!all && now() < deadline)
    return inspection_.start(0.02, [=, this] { await_snapshots(deadline); });
  for (int slot = 0; Worker& worker : attempt_->workers) {
    worker.take_position(attempt_->board.progress(slot++));
  }
  for (const auto& step : std::exchange(attempt_->after_inspection, {})) step();
}

void Ranks::when_inspected(std::function<void()> step) {
  inspection_.running() ? attempt_->after_inspection.push_back(std::move(step)) : step();
}

void Ranks::survey() {
  attempt_->outcome.warned = true;
  inspect();
  when_inspected([this] {
    diagnose::Outcome so_far = attempt_->outcome;
    for (Worker& worker : attempt_->workers) {
      if (worker.running()) worker.read_last_words();
      so_far.ranks.push_back(worker.outcome);
    }
    session_->share(encode_outcome(so_far));
  });
}

void Ranks::surveyed(const std::vector<std::string>& messages) {
  const diagnose::Stall stall = diagnose::explain_stall(decode_outcomes(messages));
  context_.state.surveyed(stall.text, stall.gist);
}

void Ranks::stop_hung() {
  attempt_->outcome.hung_after = job_.options.supervision.hang_timeout;
  inspect();
  when_inspected([this] {
    stop(0, StopReason::peer_failed);
    for (Worker& worker : attempt_->workers) {
      // A program with its own SIGTERM handler gets to run it, and is asked for its stack only if
      // it then does not exit.
      const bool cleans_up =
          catches_signal(worker.pid(), SIGTERM) && worker.outcome.position.step < 0;
      worker.owes_stack() && !cleans_up ? worker.abort_with_stack() : worker.stop(SIGTERM);
    }
  });
}

void Ranks::request_stacks() {
  for (Worker& worker : attempt_->workers) {
    if (worker.owes_stack()) worker.abort_with_stack();
  }
}

void Ranks::kill() {
  attempt_->killed = true;
  for (Worker& worker : attempt_->workers) worker.stop(SIGKILL, /*group=*/true);
  sweep_in(0);
}

void Ranks::abandon() {
  std::vector<pid_t> stuck = strays();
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
    attempt_->excused_at = now();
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
  Attempt& attempt = *attempt_;
  double latest = 0;
  std::uint64_t beats = 0;
  bool importing = false, prompting = false;
  for (int slot = 0; Worker& worker : attempt.workers) {
    beats += attempt.board.progress(slot++).beats;
    latest = std::max(latest, worker.progress_at());
    importing |= worker.observation.is_importing();
    prompting |= worker.observation.is_prompting();
    worker.observation.poll();
  }
  if (std::exchange(attempt.beats, beats) != beats) latest = now();
  if (latest > attempt.worked_at.value_or(0)) {
    attempt.worked_at = latest;
    if (std::exchange(attempt.outcome.idle, 0) > 0) {
      attempt.outcome.warned = false;
      for (Worker& worker : attempt.workers) worker.outcome.position = {};
    }
  }
  const double worked_at = attempt.worked_at.value_or(attempt.began);
  // Ranks that wait for the user, or for a slow reader of their output, are not hung.
  if (attempt.paused || prompting || context_.consoles.is_full() ||
      (importing && now() - worked_at < kLongestImport)) {
    attempt.excused_at = now();
  }
  const double idle = now() - std::max(worked_at, attempt.excused_at);
  return attempt.worked_at ? idle : idle / 2;  // Start-up gets twice the time.
}

std::vector<pid_t> Ranks::strays() const {
  std::vector<pid_t> found = context_.children.strays();
  std::erase_if(found, [this](pid_t pid) { return attempt_->store_hosts.contains(pid); });
  return found;
}

void Ranks::sweep_in(double seconds) {
  sweep_timer_.start(seconds, [this] { sweep(); });
}

void Ranks::sweep() {
  // The orphans of ranks become this process's children, whatever group or session they moved to.
  const std::vector<pid_t> left = strays();
  for (const pid_t stray : left) {
    if (attempt_->killed) {
      ::kill(stray, SIGKILL);
    } else if (attempt_->strays_told.insert(stray).second) {
      log::debug(fmt::format("stopping pid {}, which a rank left behind", stray));
      ::kill(stray, SIGTERM);
      ::kill(stray, SIGCONT);
    }
  }
  if (attempt_->running == 0 && left.empty()) return finish();
  sweep_in(attempt_->running == 0 ? 0.005 : 0.05);  // No event tells of a new orphan.
}

void Ranks::finish() {
  sweep_timer_.cancel();
  inspection_.cancel();
  finish_output(attempt_->workers);
  diagnose::Outcome& outcome = attempt_->outcome;
  outcome.seconds = now() - attempt_->began;
  bool troubled = false;
  for (Worker& worker : attempt_->workers) {
    if (worker.pid() == 0) continue;
    if (!worker.outcome.status.ok() || outcome.idle > 0) {
      worker.read_last_words();
      troubled = true;
    }
    outcome.ranks.push_back(worker.outcome);
  }
  if (troubled) {
    const host::Cgroup cgroup;
    const auto oom_kills = cgroup.oom_kills();
    if (oom_kills && attempt_->oom_kills_before) {
      outcome.oom_kills = *oom_kills - *attempt_->oom_kills_before;
    }
    outcome.memory_limit = cgroup.memory_limit().value_or(0);
    const host::Space shm = host::shared_memory().value_or(host::Space{});
    outcome.shm_size = shm.total;
    outcome.shm_free = shm.free;
  }
  context_.state.ended();
}

void Ranks::conclude(int stop_signal) {
  attempt_->outcome.stop_signal = stop_signal;
  session_->conclude(encode_outcome(attempt_->outcome));
}

void Ranks::concluded(const std::vector<std::string>& messages) {
  const diagnose::Report report = diagnose::judge(decode_outcomes(messages));
  logs_.keep_report(membership_.attempt, report.json);
  attempt_->workers.clear();
  attempt_->observers.reset();
  for (const pid_t child : context_.children.strays()) {
    if (attempt_->store_hosts.contains(child)) ::kill(child, SIGKILL);
  }
  context_.state.concluded(
      {.exit_code = report.exit_code,
       .text = report.text,
       .note = logs_.folder().empty() ? "" : "the logs and the report are in " + logs_.folder(),
       .judged = true,
       .restartable = report.restartable,
       .seconds = report.seconds});
}

void Ranks::leave(const Result& why, const std::function<void()>& done) {
  session_->leave(Error(why.judged ? "" : why.text, why.exit_code), done);
}

}  // namespace accel::supervise
