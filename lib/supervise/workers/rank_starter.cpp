#include "supervise/workers/rank_starter.hpp"

#include <fmt/format.h>

#include "base/log.hpp"
#include "plan/plan.hpp"

namespace accel::supervise {

RankStarter::RankStarter(const Context& context, const plan::JobSpec& job, Preparation& preparation,
                         Attempt& attempt, std::vector<plan::RankPlan> plans,
                         std::function<void(Worker&)> on_exit, std::function<void()> on_error)
    : context_(context),
      job_(job),
      preparation_(preparation),
      attempt_(attempt),
      plans_(std::move(plans)),
      on_exit_(std::move(on_exit)),
      on_error_(std::move(on_error)),
      input_(context.io),
      timer_(context.io) {
  timer_.start(0, [this] { start_batch(); });
}

void RankStarter::start_batch() {
  constexpr int kSmallestBatch = 8;
  constexpr double kLongestBatch = 0.05;
  if (attempt_.paused || is_done()) return;
  const double deadline = now() + kLongestBatch;
  try {
    for (int count = 0; !is_done() && (count < kSmallestBatch || now() < deadline); ++count) {
      start(plans_[next_], attempt_.workers[next_]);
      ++next_;
    }
  } catch (const std::exception& error) {
    attempt_.machine.start_error = error.what();
    attempt_.machine.start_exit_code = exit_code_of(error);
    cancel();
    return on_error_();
  }
  is_done() ? preparation_.discard_unused_children()
            : timer_.start(0.001, [this] { start_batch(); });
}

void RankStarter::start(const plan::RankPlan& rank, Worker& worker) {
  const bool reads_input = job_.options.output.stdin_rank.value == rank.rank;
  worker.run(
      {.argv = rank.argv,
       .environment = plan::environment_of(rank, context_.inherited),
       .cpus = rank.cpus},
      reads_input ? input_.give_to(worker) : -1, preparation_.spawner(),
      [this, &worker] { context_.state.failed(analysis::is_consequence(worker.failure())); },
      [this, &worker] { on_exit_(worker); });
  log::debug("pid {} is rank {}, on {}", worker.pid(), rank.rank, rank.device);
  ++attempt_.running;
}

void RankStarter::resume() {
  timer_.start(0, [this] { start_batch(); });
  input_.guard();
}

void RankStarter::cancel() {
  timer_.cancel();
  for (; !is_done(); ++next_) attempt_.workers[next_].call_off();
  preparation_.discard_unused_children();
}

}  // namespace accel::supervise
