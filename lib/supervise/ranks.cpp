#include "supervise/ranks.hpp"

#include <unistd.h>

#include <csignal>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/network.hpp"
#include "base/process_tree.hpp"
#include "diagnose/report.hpp"
#include "diagnose/status_data.hpp"
#include "host/resources.hpp"
#include "plan/plan.hpp"

namespace accel::supervise {
namespace {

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
      metrics_timer_(context.io) {
  if (job.devices.kind == plan::DeviceKind::accelerator && host.accelerators.gpus)
    gpus_.emplace(host.accelerators, host.environment);
  if (!job.template_folder.empty())
    template_.emplace(context, plan::template_of(job, context.inherited));
  logs_.mark_as_latest();
  metrics_timer_.start(0.5, [this] { keep_metrics(/*ended=*/false); });
}

void Ranks::meet(int attempt) {
  preparation_ = {.forked = !template_};
  session_->meet(attempt);
  if (!template_) return;
  template_->fork(job_.local_ranks, [this] {
    preparation_->forked = true;
    start_if_prepared();
  });
}

void Ranks::met(const plan::Membership& membership) {
  log::debug(fmt::format("this is machine {} of {}; rank 0 is at {}", membership.machine_rank,
                         membership.machines,
                         endpoint_text(membership.master_addr, membership.master_port)));
  membership_ = membership;
  preparation_->met = true;
  start_if_prepared();
}

void Ranks::start_if_prepared() {
  if (!preparation_->met || !preparation_->forked) return;
  const std::vector<Notice> notices = std::exchange(preparation_, std::nullopt)->notices;
  context_.state.met();
  for (const Notice& notice : notices) context_.state.noticed(notice);
}

void Ranks::noticed(const Notice& notice) {
  preparation_ ? preparation_->notices.push_back(notice) : context_.state.noticed(notice);
}

void Ranks::needs_python(std::function<void(const Spawner&)> then) {
  if (!template_) return then(spawn);
  template_->fork(1, [this, then = std::move(then)] { then(spawner()); });
}

Spawner Ranks::spawner() {
  return template_ ? Spawner(std::bind_front(&Template::spawn, &*template_)) : spawn;
}

void Ranks::start() {
  attempt_ = std::make_unique<Attempt>(context_.io, job_.local_ranks,
                                       [this] { context_.state.observed(); });
  attempt_->outcome = {.host = job_.host_name, .store_port = membership_.master_port};
  oom_kills_before_ = host::Cgroup().oom_kills();
  sweep_ = {};
  try {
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
          input, spawner(),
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
  monitor_.emplace(context_.io, *attempt_, gpus_ ? &*gpus_ : nullptr);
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
  reason == StopReason::requested ? attempt_->inspector.inspect({}, {}, send) : send();
}

void Ranks::survey() {
  attempt_->outcome.warned = true;
  attempt_->inspect([this] {
    if (!sweep_.done) session_->share(encode_outcome(attempt_->outcome_so_far()));
  });
}

void Ranks::surveyed(const std::vector<std::string>& messages) {
  const diagnose::Stall stall = diagnose::explain_stall(decode_outcomes(messages));
  context_.state.surveyed(stall.text, stall.gist);
}

void Ranks::stop_hung() {
  attempt_->outcome.hung_after = job_.options.supervision.hang_timeout;
  attempt_->inspect([this] {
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
  sweep_.killed = true;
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
    attempt_->look_for_progress(/*excused=*/true);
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
  attempt_->look_for_progress(/*excused=*/context_.consoles.is_full());
  monitor_->resume();
  return attempt_->idle_for();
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
    if (sweep_.killed) {
      ::kill(stray, SIGKILL);
    } else if (sweep_.strays_told.insert(stray).second) {
      log::debug(fmt::format("stopping pid {}, which a rank left behind", stray));
      ::kill(stray, SIGTERM);
      ::kill(stray, SIGCONT);
    }
  }
  if (attempt_->running == 0 && left.empty()) return finish();
  sweep_in(attempt_->running == 0 ? 0.005 : 0.05);  // No event tells of a new orphan.
}

void Ranks::finish() {
  if (std::exchange(sweep_.done, true)) return;
  attempt_->inspector.inspect({}, {}, [this] {
    sweep_timer_.cancel();
    record_outcome();
    context_.state.ended();
  });
}

void Ranks::record_outcome() {
  finish_output(attempt_->workers);
  diagnose::Outcome& outcome = attempt_->outcome;
  outcome.seconds = now() - attempt_->began;
  constexpr int kLongTraceback = 60;
  bool troubled = false;
  for (Worker& worker : attempt_->workers) {
    if (worker.pid() == 0) continue;
    if (!worker.outcome.status.ok() || outcome.idle > 0) {
      worker.read_last_words();
      troubled = true;
    } else if (text::contains(worker.recent_output(kLongTraceback), "Traceback")) {
      worker.read_last_words();  // It may have given up with code 0, and left others waiting.
    }
    outcome.ranks.push_back(worker.outcome);
  }
  if (troubled) {
    const host::Cgroup cgroup;
    const auto oom_kills = cgroup.oom_kills();
    if (oom_kills && oom_kills_before_) {
      outcome.oom_kills = *oom_kills - *oom_kills_before_;
    }
    outcome.memory_limit = cgroup.memory_limit().value_or(0);
    const host::Space shm = host::shared_memory().value_or(host::Space{});
    outcome.shm_size = shm.total;
    outcome.shm_free = shm.free;
  } else {
    attempt_->look_for_progress(/*excused=*/false);  // Since the last look.
  }
}

void Ranks::conclude(int stop_signal) {
  attempt_->outcome.stop_signal = stop_signal;
  session_->conclude(encode_outcome(attempt_->outcome));
}

void Ranks::concluded(const std::vector<std::string>& messages) {
  diagnose::Report report = diagnose::judge(decode_outcomes(messages));
  context_.journal.add(report);
  const bool restarts =
      report.restartable && membership_.attempt < job_.options.supervision.max_restarts;
  if (restarts && job_.can_preload && !job_.options.program.preload) {
    const std::string advice = context_.journal.advise_preloading(report);
    if (!advice.empty()) report.text += "\n\n  " + advice;
  }
  keep_report(/*final=*/false);
  for (const pid_t child : context_.children.strays()) {
    if (attempt_->store_hosts.contains(child)) ::kill(child, SIGKILL);
  }
  monitor_.reset();
  attempt_.reset();
  context_.state.concluded(
      {.exit_code = report.exit_code,
       .text = report.text,
       .note = logs_.folder().empty() ? "" : "the logs and the report are in " + logs_.folder(),
       .judged = true,
       .restartable = report.restartable,
       .seconds = report.seconds});
}

void Ranks::leave(const Result& why, const std::function<void()>& done) {
  if (!why.judged) context_.journal.break_off(why.exit_code, why.text);
  why.judged ? keep_report(/*final=*/true)
             : logs_.keep("report.json", context_.journal.report(/*final=*/true));
  keep_metrics(/*ended=*/true);
  session_->leave(Error(why.judged ? "" : why.text, why.exit_code), done);
}

void Ranks::keep_report(bool final) {
  if (logs_.folder().empty()) return;
  const std::string report = context_.journal.report(final);
  logs_.keep("report.json", report);
  logs_.keep(fmt::format("attempt_{}/report.json", membership_.attempt), report);
}

void Ranks::keep_metrics(bool ended) {
  constexpr double kInterval = 2;
  metrics_timer_.cancel();
  if (job_.options.output.log_dir.empty()) return;
  diagnose::MachineStatus own = complete(context_.state.status());
  if (monitor_) own.ranks = monitor_->describe();
  if (ended) own.state = "ended";
  logs_.keep("metrics.prom",
             diagnose::metrics_text({context_.journal.card(), context_.journal.seconds(), {own}}));
  if (!ended) metrics_timer_.start(kInterval, [this] { keep_metrics(/*ended=*/false); });
}

diagnose::MachineStatus Ranks::complete(diagnose::MachineStatus own) const {
  own.host = job_.host_name;
  if (own.state == "running" && attempt_ && attempt_->paused) own.state = "suspended";
  own.awaited = session_->awaited();
  if (own.awaited.empty() && preparation_ && !preparation_->forked)
    own.awaited = "waiting for the template to import";
  own.world_size =
      attempt_ && job_.devices.kind != plan::DeviceKind::xla ? membership_.world_size : 0;
  own.productive = context_.journal.productive() + (attempt_ ? attempt_->outcome.productive : 0);
  return own;
}

void Ranks::describe(const diagnose::Question& question, bool whole_job,
                     const diagnose::MachineStatus& own, const OnStatus& then) {
  if (!monitor_ || question.topic == diagnose::Question::Topic::summary)
    return then({complete(own)});
  diagnose::MachineStatus here = own;
  if (own.state == "running") here.idle = idle_for();
  // This machine and the others work on it at the same time.
  const auto machines = std::make_shared<std::vector<diagnose::MachineStatus>>();
  const auto add = [machines, then, awaited = std::make_shared<int>(whole_job ? 2 : 1)] {
    if (--*awaited == 0) then(std::move(*machines));
  };
  if (whole_job) {
    session_->ask(message::encode(question), question.patience(), [=](const auto& responses) {
      for (const auto& [host, bytes] : responses) {
        machines->push_back(message::decode<diagnose::MachineStatus>(bytes).value_or(
            diagnose::MachineStatus{host}));
      }
      add();
    });
  }
  monitor_->answer(question, complete(here), [=](diagnose::MachineStatus status) {
    machines->insert(machines->begin(), std::move(status));
    add();
  });
}

void Ranks::asked(const std::string& question, std::function<void(const std::string&)> answer) {
  describe(message::decode<diagnose::Question>(question).value_or(diagnose::Question{}),
           /*whole_job=*/false, context_.state.status(),
           [answer](const auto& machines) { answer(message::encode(machines.front())); });
}

}  // namespace accel::supervise
