#include "supervise/attempt.hpp"

#include <fmt/format.h>

#include "base/log.hpp"
#include "rendezvous/session.hpp"

namespace accel::supervise {

std::string encode_outcome(const diagnose::Outcome& outcome) {
  return diagnose::encode(outcome, rendezvous::kLargestOutcome / 16);
}

Attempt::Attempt(asio::io_context& io, int ranks, std::function<void()> on_observer)
    : board(contract::Board::create(ranks)),
      observers(std::in_place, io, std::bind_front(&Attempt::greet, this)),
      inspector(io),
      on_observer_(std::move(on_observer)) {}

void Attempt::greet(const std::shared_ptr<Observed>& process) {
  const contract::Hello& hello = process->hello;
  if (hello.role == "store") {
    log::debug(fmt::format("pid {} is ready to host the workers' store", process->pid));
    store_hosts.insert(process->pid);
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
  outcome.chatters = std::ranges::any_of(workers, [this](const Worker& worker) {
    return worker.last_output() > now() - outcome.idle / 2;
  });
  inspector.inspect(std::move(all), contract::Request::snapshot, [this, then = std::move(then)] {
    for (int slot = 0; Worker& worker : workers) worker.take_position(board.progress(slot++));
    then();
  });
}

diagnose::Outcome Attempt::outcome_so_far() {
  diagnose::Outcome so_far = outcome;
  so_far.ranks.clear();
  for (Worker& worker : workers) {
    if (worker.running()) worker.read_last_words();
    so_far.ranks.push_back(worker.outcome);
  }
  return so_far;
}

}  // namespace accel::supervise
