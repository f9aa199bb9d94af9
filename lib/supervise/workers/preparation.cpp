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
  wanted_ = true;
  await_reader();
}

// What ranks write as they die is queued whatever the backlog, which each restart would add to.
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
  discard_rest();  // Those of a spare, which may be older than the program.
  fork_server_->fork(job_.local_ranks, [this] {
    forking_ = false;
    if (wanted_) check_health();
  });
}

void Preparation::cancel() {
  wanted_ = false;
  awaited_ = "";
  gpus_.cancel();
  health_check_.cancel();
  next_check_.cancel();
}

void Preparation::check_health() {
  static constexpr double kLongestPause = 30;
  if (job_.options.supervision.health_check.empty()) return on_result_("");
  // The job was stopped on the strength of the last check. If another could undo that, a check
  // that passes only now and then would stop the job without end.
  const auto& last = recorder_.record().report;
  if (healthy_ && last && last->result == analysis::Result::regrouped) return on_result_("");
  health_check_.run({}, [this](const std::string& fault) {
    healthy_ = fault.empty();
    if (healthy_) return on_result_("");
    next_check_.start(pause_, [this] { check_health(); });
    pause_ = std::min(2 * pause_, kLongestPause);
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

void Preparation::discard_rest() {
  if (fork_server_) fork_server_->discard();
}

void Preparation::spare_python(std::function<void(const Spawner&)> then) {
  if (!fork_server_) return then(spawn);
  fork_server_->fork(1, [this, then = std::move(then)] { then(spawner()); });
}

}  // namespace accel::supervise
