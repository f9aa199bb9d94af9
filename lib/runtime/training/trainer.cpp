#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <unordered_set>

#include <ATen/ops/scalar_tensor.h>
#include <torch/optim/optimizer.h>
#include <torch/optim/schedulers/lr_scheduler.h>

#include <accel/trainer.hpp>

#include "context.hpp"
#include "process/system.hpp"
#include "training/modules.hpp"

namespace accel {
namespace {

TrainerOptions resolve(TrainerOptions options) {
  const std::string steps = detail::variable(contract::kAccumulationSteps);
  if (!steps.empty() && steps != "auto") {
    const auto parsed =
        std::from_chars(steps.data(), steps.data() + steps.size(), options.accumulate);
    if (parsed.ec != std::errc() || *parsed.ptr != '\0' || options.accumulate < 1) {
      throw std::invalid_argument(c10::str(contract::kAccumulationSteps, " is '", steps,
                                           "', but must be a positive number"));
    }
  }
  if (options.accumulate < 1) throw std::invalid_argument("accumulate must be at least 1");
  if (!(options.clip_norm >= 0)) throw std::invalid_argument("clip_norm must not be negative");
  return options;
}

/// A parameter outside the model would get no gradient, and nobody would notice.
void require_within(const ModuleRef& model, const torch::optim::Optimizer& optimizer) {
  std::unordered_set<const c10::TensorImpl*> known;
  for (const auto& each : detail::parameters_of(model)) {
    known.insert(each.tensor.unsafeGetTensorImpl());
  }
  for (const auto& group : optimizer.param_groups()) {
    for (const auto& parameter : group.params()) {
      if (known.contains(parameter.unsafeGetTensorImpl())) continue;
      throw std::invalid_argument("the optimizer has a parameter, " + detail::describe(parameter) +
                                  ", that the model does not; add it with register_parameter");
    }
  }
}

void require_on_device(const Batch& batch, const Accelerator& accelerator) {
  const auto check = [&](const std::string& name, const at::Tensor& tensor) {
    if (!tensor.defined() || tensor.device() == accelerator.device()) return;
    throw std::invalid_argument(c10::str("batch.", name, " is on ", tensor.device(), ", but rank ",
                                         accelerator.rank(), " trains on ", accelerator.device(),
                                         "; move it with .to(accelerator.device())"));
  };
  check("data", batch.data);
  check("target", batch.target);
  for (std::size_t i = 0; i < batch.tensors.size(); ++i) {
    check(c10::str("tensors[", i, "]"), batch.tensors[i]);
  }
}

}  // namespace

struct Trainer::Impl {
  Loss evaluate(const std::function<Loss()>& loss) const {
    const Autocast autocast(accelerator);
    return loss();
  }

  Step step(Loss loss, bool last) {
    Step result;
    const bool counts = loss.mean.defined() && loss.count != 0;
    result.loss = counts ? loss.mean.detach() : at::scalar_tensor(0, accelerator.device());
    if (counts) loss.mean = scaler.scale(loss.mean);

    if (!last && steps_in_window + 1 < options.accumulate) {
      parallel.accumulate(loss);
      ++steps_in_window;
      return result;
    }
    const double samples = parallel.reduce(loss);
    steps_in_window = 0;
    result.updated = samples > 0 && scaler.unscale(parallel.parameters());
    result.skipped = !result.updated;
    if (result.updated) {
      if (options.clip_norm > 0) result.grad_norm = parallel.clip_grad_norm(options.clip_norm);
      optimizer.step();
      if (options.scheduler) options.scheduler->step();
      ++updates;
    }
    parallel.zero_grad();
    return result;
  }

  const Accelerator accelerator;
  const TrainerOptions options;
  torch::optim::Optimizer& optimizer;
  GradScaler scaler;
  DataParallel parallel;
  int steps_in_window = 0;
  std::int64_t updates = 0;
};

Trainer::Trainer(const Accelerator& accelerator, const ModuleRef& model,
                 torch::optim::Optimizer& optimizer, const TrainerOptions& options) {
  require_within(model, optimizer);
  impl_ = std::make_shared<Impl>(Impl{accelerator, resolve(options), optimizer,
                                      GradScaler(accelerator, options.scaler),
                                      DataParallel(accelerator, model, options.parallel)});
}

Step Trainer::step(const Batch& batch, const std::function<Loss()>& loss) {
  if (detail::Context::of(impl_->accelerator)->debug) require_on_device(batch, impl_->accelerator);
  if (batch.real == 0 && !batch.indices.defined()) {
    throw std::invalid_argument(
        "a Batch that does not come from a Loader needs its rows in 'real'");
  }
  Loss value = batch.real > 0 ? impl_->evaluate(loss) : Loss::none();
  if (!value.count) value.count = batch.real;
  return impl_->step(std::move(value), batch.last);
}

Step Trainer::step(const std::function<Loss()>& loss) {
  return impl_->step(impl_->evaluate(loss), /*last=*/false);
}

Step Trainer::flush() { return accumulating() ? impl_->step(Loss::none(), /*last=*/true) : Step(); }

std::int64_t Trainer::updates() const { return impl_->updates; }

bool Trainer::accumulating() const { return impl_->parallel.accumulating(); }

const ModuleRef& Trainer::model() const { return impl_->parallel.model(); }

const GradScaler& Trainer::scaler() const { return impl_->scaler; }

StateDict Trainer::state() const {
  StateDict state{{"updates", at::scalar_tensor(impl_->updates, at::kLong)}};
  detail::nest(state, "parallel", impl_->parallel.state());
  detail::nest(state, "optimizer", detail::state_of(impl_->optimizer));
  detail::nest(state, "scaler", impl_->scaler.state());
  if (const auto* scheduler = impl_->options.scheduler) {
    detail::nest(state, "scheduler", detail::state_of(*scheduler));
  }
  return state;
}

void Trainer::load_state(const StateDict& state) {
  impl_->updates = state.at("updates").item<std::int64_t>();
  impl_->steps_in_window = 0;
  impl_->parallel.load_state(detail::unnest(state, "parallel"));
  detail::load_state(impl_->optimizer, detail::unnest(state, "optimizer"),
                     impl_->accelerator.device());
  impl_->scaler.load_state(detail::unnest(state, "scaler"));
  // A scheduler that the saved run did not have starts from its beginning.
  const StateDict schedule = detail::unnest(state, "scheduler");
  if (impl_->options.scheduler && !schedule.empty()) {
    detail::load_state(*impl_->options.scheduler, schedule);
  }
}

}  // namespace accel
