// What is told and kept of this machine's ranks: their outcome, the report, and their status.
#include <algorithm>

#include <fmt/format.h>

#include "base/log.hpp"
#include "host/resources.hpp"
#include "render/status_data.hpp"
#include "supervise/ranks.hpp"

namespace accel::supervise {

void Ranks::record_outcome() {
  finish_output(attempt_->workers);
  analysis::Outcome& outcome = attempt_->outcome;
  outcome.seconds = now() - attempt_->began;
  outcome.cut_orphans = orphans_->cut_short();
  constexpr int kLongTraceback = 60;
  bool troubled = false;
  for (Worker& worker : attempt_->workers) {
    if (worker.pid() == 0) {
      if (outcome.start_error.empty()) outcome.ranks.push_back(worker.outcome);
      continue;
    }
    if (attempt_->board.stop_reason() == StopReason::requested) worker.take_exit_of_program();
    if (!worker.outcome.status.ok() || outcome.idle > 0) {
      worker.read_error();
      troubled = true;
    } else if (text::contains(worker.recent_output(kLongTraceback), "Traceback")) {
      worker.read_error();  // It may have given up with code 0, and left others waiting.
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

void Ranks::examine_gpus(std::function<void()> then) {
  analysis::Outcome& outcome = attempt_->outcome;
  const auto failed = [](const analysis::RankOutcome& rank) { return !rank.status.ok(); };
  const bool requested = attempt_->board.stop_reason() == StopReason::requested;
  if (requested || std::ranges::none_of(outcome.ranks, failed)) return then();
  std::vector<int> pids(outcome.ranks.size());
  std::ranges::transform(outcome.ranks, pids.begin(), &analysis::RankOutcome::pid);
  gpus_.examine(pids, [&outcome, then = std::move(then)](const text::Strings& faults) {
    outcome.gpu_faults = faults;
    then();
  });
}

void Ranks::keep_attempt_report(bool final) {
  if (logs_.folder().empty()) return;
  logs_.keep(fmt::format("attempt_{}/report.json", judged_attempt_),
             context_.journal.attempt_report(final));
}

void Ranks::keep_run_report(bool final) {
  if (!logs_.folder().empty()) logs_.keep("report.json", context_.journal.take_report(final));
}

void Ranks::run_failure_hook(bool final) {
  if (job_.options.supervision.on_failure.empty() || !session_->standing().leads) return;
  Journal& journal = context_.journal;
  const bool to_disk = final || journal.is_report_due();
  const std::string report = to_disk ? journal.take_report(final) : journal.report(final);
  std::string path;
  if (to_disk && !logs_.folder().empty()) {
    logs_.keep("report.json", report);
    if (logs_.flush()) path = journal.card().logs + "/report.json";
  } else if (to_disk && !error_folder_.empty()) {
    path = error_folder_ + "/report.json";
    replace_file(path, report);
  }
  on_failure_.run({{"ACCEL_REPORT", hook_report_.provide(report, path)}},
                  [](const std::string& fault) {
                    if (!fault.empty()) log::warn("--on_failure " + fault);
                  });
}

void Ranks::keep_metrics(bool ended) {
  constexpr double kInterval = 2;
  metrics_timer_.cancel();
  if (job_.options.output.log_dir.empty()) return;
  if (!ended && context_.journal.is_report_due()) keep_run_report(/*final=*/false);
  analysis::MachineStatus own = complete(context_.state.status());
  if (monitor_) own.ranks = monitor_->describe();
  if (ended) own.state = "ended";
  logs_.keep("metrics.prom",
             render::metrics_text({context_.journal.card(), context_.journal.seconds(), {own}}));
  if (!ended) metrics_timer_.start(kInterval, [this] { keep_metrics(/*ended=*/false); });
}

analysis::MachineStatus Ranks::complete(analysis::MachineStatus own) const {
  own.host = job_.host_name;
  if (own.state == "running" && attempt_ && attempt_->paused) own.state = "suspended";
  const rendezvous::Session::Standing standing = session_->standing();
  if (own.state == "meeting" && standing.spare) own.state = "spare";
  own.attempt = own.state == "ending" && !attempt_ ? judged_attempt_ : standing.attempt;
  own.restarts = standing.restarts;
  own.awaited = preparation_.awaited();
  if (on_failure_.running()) own.awaited = "waiting for --on_failure";
  if (own.awaited.empty()) own.awaited = standing.awaited;
  own.changes = context_.journal.recent_changes();
  own.world_size =
      attempt_ && job_.devices.kind != plan::DeviceKind::xla ? membership_.world_size : 0;
  own.productive = context_.journal.productive() + (attempt_ ? attempt_->outcome.productive : 0);
  return own;
}

void Ranks::describe(const analysis::Question& question, bool whole_job,
                     const analysis::MachineStatus& own, const OnStatus& then) {
  if (question.topic == analysis::Question::Topic::summary) return then({complete(own)});
  analysis::MachineStatus here = own;
  if (own.state == "running") here.idle = idle_for();
  // This machine and the others work on it at the same time.
  const auto machines = std::make_shared<std::vector<analysis::MachineStatus>>();
  const auto add = [machines, then, awaited = std::make_shared<int>(whole_job ? 2 : 1)] {
    if (--*awaited == 0) then(std::move(*machines));
  };
  if (whole_job) {
    session_->ask(message::encode(question), question.patience(), [=](const auto& responses) {
      for (const auto& [host, bytes] : responses) {
        machines->push_back(message::decode<analysis::MachineStatus>(bytes).value_or(
            analysis::MachineStatus{host}));
      }
      add();
    });
  }
  const auto add_own = [=](analysis::MachineStatus status) {
    machines->insert(machines->begin(), std::move(status));
    add();
  };
  monitor_ ? monitor_->answer(question, complete(here), add_own) : add_own(complete(here));
}

void Ranks::asked(const std::string& question, std::function<void(const std::string&)> answer) {
  describe(message::decode<analysis::Question>(question).value_or(analysis::Question{}),
           /*whole_job=*/false, context_.state.status(),
           [answer](const auto& machines) { answer(message::encode(machines.front())); });
}

}  // namespace accel::supervise
