#include "supervise/preparation.hpp"

#include "plan/plan.hpp"

namespace accel::supervise {

Preparation::Preparation(const Context& context, const plan::JobSpec& job, Hook::OnEnd on_result)
    : job_(job),
      on_result_(std::move(on_result)),
      health_check_(context, job.options.supervision.health_check,
                    job.options.supervision.hook_timeout, /*shown=*/false),
      next_check_(context.io) {
  if (!job.template_folder.empty())
    template_.emplace(context, plan::template_of(job, context.inherited));
}

void Preparation::begin() {
  constexpr double kFirstPause = 1;
  cancel();
  wanted_ = true;
  if (!template_) return check_health(kFirstPause);
  if (std::exchange(forking_, true)) return;
  discard_rest();  // Those of a spare, which may be older than the program.
  template_->fork(job_.local_ranks, [this] {
    forking_ = false;
    if (wanted_) check_health(kFirstPause);
  });
}

void Preparation::cancel() {
  wanted_ = false;
  health_check_.cancel();
  next_check_.cancel();
}

void Preparation::check_health(double pause) {
  static constexpr double kLongestPause = 30;
  if (job_.options.supervision.health_check.empty()) return on_result_("");
  health_check_.run({}, [this, pause](const std::string& fault) {
    if (fault.empty()) return on_result_("");
    next_check_.start(pause, [=, this] { check_health(std::min(2 * pause, kLongestPause)); });
    on_result_("its health check " + fault);
  });
}

std::string Preparation::awaited() const {
  return forking_                  ? "waiting for the template to import"
         : health_check_.running() ? "waiting for the health check"
                                   : "";
}

Spawner Preparation::spawner() {
  return template_ ? Spawner(std::bind_front(&Template::spawn, &*template_)) : spawn;
}

void Preparation::discard_rest() {
  if (template_) template_->discard();
}

void Preparation::spare_python(std::function<void(const Spawner&)> then) {
  if (!template_) return then(spawn);
  template_->fork(1, [this, then = std::move(then)] { then(spawner()); });
}

}  // namespace accel::supervise
