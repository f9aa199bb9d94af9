#include "supervise/workers/attempt.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/process_tree.hpp"

namespace accel::supervise {

Attempt::Attempt(const Context& context, int ranks, std::function<void()> on_observer)
    : board(contract::Board::create(ranks)),
      observers(std::in_place, context.io, std::bind_front(&Attempt::greet, this)),
      inspector(context.io),
      pending_stops(context.io, workers),
      children_(context.children),
      on_observer_(std::move(on_observer)) {}

Attempt::~Attempt() {
  for (const pid_t host : store_hosts_) {
    if (is_child(host)) kill(host, SIGKILL);
    children_.forget(host);
  }
}

void Attempt::greet(const std::shared_ptr<Observed>& process) {
  const protocol::Hello& hello = process->hello;
  if (hello.role == "store") {
    log::debug("pid {} is ready to host the workers' store", process->pid);
    store_hosts_.insert(process->pid);
    children_.adopt(process->pid, [this, pid = process->pid](ExitStatus status) {
      store_hosts_.erase(pid);
      outcome.store_death = fmt::format("({}, pid {}) {}", outcome.host, pid, status.describe());
    });
  } else if (hello.slot >= 0 && hello.slot < std::ssize(workers)) {
    workers[hello.slot].observation.add(process, workers[hello.slot].pid());
    on_observer_();
  }
}

void Attempt::look_for_progress(bool excused) {
  /// Imports from a cluster's file system can take minutes.
  constexpr double kLongestImport = 600;
  /// A longer time between two signs of progress was not spent at work.
  constexpr double kLongestStep = 120;
  double latest = 0;
  std::uint64_t beats = 0;
  bool importing = false;
  for (int slot = 0; Worker& worker : workers) {
    beats += board.progress(slot++).beats;
    latest = std::max(latest, worker.progress_at());
    importing |= worker.observation.is_importing();
    excused |= worker.observation.is_prompting() || worker.observation.is_exiting();
    worker.observation.poll();
    worker.sample_writes();
  }
  const double since = std::exchange(looked_at_, now());
  if (importing && !paused) outcome.importing += looked_at_ - since;
  if (std::exchange(beats_, beats) != beats) latest = now();
  if (latest > worked_at_.value_or(0)) {
    const double step = latest - std::max(worked_at_.value_or(latest), excused_at_);
    if (step > 0 && step < kLongestStep && !outcome.warned) outcome.productive += step;
    worked_at_ = latest;
    outcome.warned = false;
    if (std::exchange(outcome.idle, 0) > 0) {
      for (Worker& worker : workers) worker.outcome.position = {};
    }
  }
  if (excused || paused || (importing && now() - worked_at_.value_or(began) < kLongestImport)) {
    excused_at_ = now();
  }
}

double Attempt::idle_for() const {
  const double idle = now() - std::max(worked_at_.value_or(began), excused_at_);
  return worked_at_ ? idle : idle / 2;  // Start-up gets twice the time.
}

void Attempt::inspect(std::function<void()> then) {
  log::debug("asking the ranks where they stand");
  std::vector<Worker*> all;
  all.reserve(workers.size());
  for (Worker& worker : workers) all.push_back(&worker);
  outcome.idle = now() - worked_at_.value_or(began);
  outcome.has_output = std::ranges::any_of(workers, [this](const Worker& worker) {
    return worker.last_output() > now() - outcome.idle / 2;
  });
  inspector.inspect(std::move(all), {}, [this, then = std::move(then)] {
    for (int slot = 0; Worker& worker : workers) worker.take_position(board.progress(slot++));
    then();
  });
}

void Attempt::stop_ranks(int signal, StopReason reason) {
  using Wait = PendingStops::Wait;
  // What a terminal sends goes to the whole group, as it would without accel. SIGTERM goes to the
  // rank alone, which may need its data loader workers to save; they are swept up after it.
  const bool group = signal == SIGINT || signal == SIGQUIT || signal == SIGHUP;
  for (Worker& worker : workers) {
    if (!worker.running()) continue;
    const auto send = [=, &worker] {
      // One that is already dead has failed by itself, although its exit is still to be handled.
      if (process_state(worker.pid()) == 'Z') return;
      if (worker.is_failing() && reason == StopReason::peer_failed) return;
      worker.stop(signal, group);
    };
    if (reason == StopReason::peer_failed) {
      pending_stops.add(worker, Wait::own_save, send);
    } else if (worker.is_finishing() || !worker.handles(signal)) {
      pending_stops.add(worker, Wait::any_save, send);
    } else if (signal == SIGINT) {
      // Python handles it by raising KeyboardInterrupt, also in the middle of torch.save.
      pending_stops.add(worker, Wait::open_checkpoint, send);
    } else {
      send();  // The signal is what makes this rank save.
    }
  }
  pending_stops.poll();
}

Orphans::Kind Attempt::kind_of_orphan(pid_t pid) const {
  const pid_t group = getpgid(pid);
  const std::vector<pid_t> tree = tree_of(pid);
  const bool was_rank = std::ranges::any_of(workers, [&](const Worker& worker) {
    return worker.is_interrupted() &&
           (group == worker.pid() || std::ranges::count(tree, worker.observation.pid()) > 0);
  });
  if (!was_rank) return Orphans::Kind::independent;
  return board.stop_reason() == StopReason::requested && catches_signal(pid, SIGTERM)
             ? Orphans::Kind::handles_stop
             : Orphans::Kind::part_of_job;
}

analysis::Outcome Attempt::outcome_so_far() {
  analysis::Outcome so_far = outcome;
  so_far.ranks.clear();
  for (Worker& worker : workers) {
    if (worker.running()) worker.read_error();
    so_far.ranks.push_back(worker.outcome);
  }
  return so_far;
}

}  // namespace accel::supervise
