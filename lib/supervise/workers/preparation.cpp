#include "supervise/workers/preparation.hpp"

#include "plan/plan.hpp"

namespace accel::supervise {

Preparation::Preparation(const Context& context, const plan::JobSpec& job, GpuWatch& gpus,
                         Hook::OnEnd on_result)
    : job_(job),
      consoles_(context.consoles),
      recorder_(context.recorder),
      gpus_(gpus),
      on_result_(std::move(on_result)),
      health_check_(context, job.options.supervision.health_check,
                    job.options.supervision.hook_timeout, /*shown=*/false),
      next_check_(context.io) {
  if (!job.fork_server_folder.empty())
    fork_server_.emplace(context, plan::fork_server_of(job, context.inherited));
}

void Preparation::begin() {
  cancel();
  active_ = true;
  await_reader();
}

// Delays a restart while accel's output queue is full. The last output of exiting ranks is queued
// even then, so without this wait, each restart would add to the backlog of a slow pipe or
// terminal, without limit.
void Preparation::await_reader() {
  if (consoles_.is_full()) {
    awaited_ = "waiting for the output to be read";
    return next_check_.start(0.05, [this] { await_reader(); });
  }
  awaited_ = "waiting for GPU memory to be freed";
  gpus_.await_release([this] { fork_ranks(); });
}

void Preparation::fork_ranks() {
  awaited_ = "";
  if (!fork_server_) return check_health();
  if (std::exchange(forking_, true)) return;
  // If this machine was held in reserve while the others ran, it may still have unused forked
  // processes. Discard them, since the script may have been edited after they were forked.
  discard_unused_children();
  fork_server_->fork(job_.local_ranks, [this] {
    forking_ = false;
    if (active_) check_health();
  });
}

void Preparation::cancel() {
  active_ = false;
  awaited_ = "";
  gpus_.cancel();
  health_check_.cancel();
  next_check_.cancel();
}

void Preparation::check_health() {
  static constexpr double kLongestRetryDelay = 30;
  if (job_.options.supervision.health_check.empty()) return on_result_("");
  // When the ranks were stopped only to let more machines join, a machine that passed its last
  // check is not checked again. The job may have been stopped just to admit this machine, and a
  // flaky check would otherwise stop the job again and again.
  const auto& last = recorder_.record().report;
  if (healthy_ && last && last->result == analysis::Result::regrouped) return on_result_("");
  health_check_.run({}, [this](const std::string& fault) {
    healthy_ = fault.empty();
    if (healthy_) return on_result_("");
    next_check_.start(retry_delay_, [this] { check_health(); });
    retry_delay_ = std::min(2 * retry_delay_, kLongestRetryDelay);
    on_result_("its health check " + fault);
  });
}

std::string Preparation::awaited() const {
  return forking_                  ? "waiting for the fork server to import"
         : health_check_.running() ? "waiting for the health check"
                                   : awaited_;
}

Spawner Preparation::spawner() {
  return fork_server_ ? Spawner(std::bind_front(&ForkServer::spawn, &*fork_server_)) : spawn;
}

void Preparation::discard_unused_children() {
  if (fork_server_) fork_server_->discard();
}

void Preparation::with_python_spawner(std::function<void(const Spawner&)> then) {
  if (!fork_server_) return then(spawn);
  fork_server_->fork(1, [this, then = std::move(then)] { then(spawner()); });
}

}  // namespace accel::supervise
