// Implements Trainer: the forward pass, gradient accumulation, and the optimizer's update.
#include <bit>
#include <charconv>
#include <stdexcept>
#include <unordered_set>

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/optim/optimizer.h>
#include <torch/optim/schedulers/lr_scheduler.h>

#include <accel/trainer.hpp>

#include "context.hpp"
#include "optim/step.hpp"
#include "process/system.hpp"
#include "training/modules.hpp"
#include "training/on_unwind.hpp"
#include "training/trainer_impl.hpp"

namespace accel {
namespace {

/// Training stops with an error after this many updates in a row with non-finite gradients.
constexpr std::int64_t kMaxSkipped = 100;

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

/// Throws if the optimizer has a parameter that the model lacks. That parameter would silently get
/// no gradient.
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

std::size_t count_parameters(const torch::optim::Optimizer& optimizer) {
  std::size_t count = 0;
  for (const auto& group : optimizer.param_groups()) count += group.params().size();
  return count;
}

StateDict copy_of(StateDict state) {
  for (auto& entry : state) entry.second = entry.second.clone();
  return state;
}

}  // namespace

Trainer::Impl::Impl(const Accelerator& owner, const ModuleRef& model,
                    torch::optim::Optimizer& optimizer, const TrainerOptions& options)
    : accelerator(owner),
      scaler(owner, options.scaler),
      replica(owner, model, options.parallel),
      options_(options),
      optimizer_(optimizer) {
  adopt_optimizer();
  if (options.shard_optimizer && owner.world_size() > 1) {
    sharding_.emplace(detail::Context::of(owner)->group, optimizer);
  }
  detail::move_state_to_parameters(optimizer);
  for (const auto& [name, buffer] : detail::buffers_of(model)) {
    if (!name.ends_with("running_mean") && !name.ends_with("running_var")) continue;
    statistics_.push_back(buffer.detach());
    prior_statistics_.push_back(buffer.detach().clone());
  }
}

void Trainer::Impl::adopt_optimizer() {
  require_within(replica.model(), optimizer_);
  detail::remove_repeats(optimizer_);
  if (options_.shard_optimizer) detail::Sharding::require_possible(optimizer_);
  optimizer_size_ = count_parameters(optimizer_);
}

void Trainer::Impl::require_consistent() const {
  if (!update_interrupted_) return;
  throw std::logic_error(
      "an earlier update threw half-way, so the weights are neither old nor new; resume from a "
      "checkpoint");
}

void Trainer::Impl::begin_window() {
  require_consistent();
  if (count_parameters(optimizer_) != optimizer_size_) adopt_optimizer();
  loss_sum_.reset();
  if (!statistics_.empty()) at::_foreach_copy_(prior_statistics_, statistics_);
}

Step Trainer::Impl::step(const std::function<Loss()>& loss, bool last) {
  const bool ends_window = last || replica.steps() + 1 >= options_.accumulate;
  Loss value = Loss::none();
  {
    // If `loss` throws, still join the collective that the other ranks have gone on to, so that
    // they learn of the failure and discard their gradients. A lone rank has changed nothing yet,
    // and keeps the gradients that it has accumulated.
    const detail::OnUnwind on_failure([&] {
      if (accelerator.world_size() > 1)
        backward_and_reduce(Loss::none(), ends_window, /*failed=*/true);
    });
    if (!replica.accumulating()) begin_window();
    const Autocast autocast(accelerator);
    value = loss();
    value.count = detail::Replica::count_of(value);
  }
  Step result = backward_and_reduce(std::move(value), ends_window, /*failed=*/false);
  if (ends_window) update(result);
  return result;
}

Step Trainer::Impl::backward_and_reduce(Loss loss, bool ends_window, bool failed) {
  Step result{.loss = at::scalar_tensor(0, accelerator.device())};
  if (*loss.count > 0) {
    result.loss = loss.mean.detach();
    const at::Tensor weighted = result.loss.to(at::kDouble).reshape({}) * *loss.count;
    loss_sum_ = loss_sum_.defined() ? loss_sum_ + weighted : weighted;
    loss.mean = scaler.scale(loss.mean);
  }
  replica.open(*loss.count);
  if (failed) replica.mark_failed();

  if (!ends_window) {
    {
      const detail::OnUnwind on_failure([&] { replica.sync_step(/*at_end=*/false); });
      replica.accumulate(loss);
    }
    replica.sync_step(/*at_end=*/false);
    return result;
  }
  while (options_.accumulate > 1 && !replica.sync_step(/*at_end=*/true)) continue;
  const auto [count, extras] = replica.reduce(loss, [&] {
    return std::vector{loss_sum_.defined() ? loss_sum_.item<double>() : 0,
                       stop_requested ? 1. : 0.};
  });
  if (count > 0) result.global_loss = extras[0] / count;
  stop_agreed = extras[1] > 0;
  return result;
}

void Trainer::Impl::update(Step& step) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  step.updated = step.global_loss && gradients_are_usable();
  if (step.updated && options_.before_update) {
    update_interrupted_ = true;
    options_.before_update();
    update_interrupted_ = false;
    step.updated = gradients_are_finite();
  }
  step.skipped = !step.updated;
  if (step.updated) {
    update_interrupted_ = true;
    if (options_.clip_norm > 0) {
      step.grad_norm = replica.gradient_norm();
      replica.clip(step.grad_norm, options_.clip_norm);
    }
    sharding_ ? sharding_->step() : detail::take_step(optimizer_);
    if (options_.scheduler) options_.scheduler->step();
    update_interrupted_ = false;
    skipped_in_a_row_ = 0;
    ++updates;
  } else {
    restore_statistics();
  }
  replica.zero_grad();
}

/// True if the update may be applied. All ranks have the same gradients, and so the same answer.
bool Trainer::Impl::gradients_are_usable() {
  if (accelerator.precision() == Precision::fp16) return scaler.unscale(replica.parameters());
  return gradients_are_finite();
}

bool Trainer::Impl::gradients_are_finite() {
  if (!options_.skip_nonfinite || detail::all_finite(replica.gradients())) return true;
  if (++skipped_in_a_row_ >= kMaxSkipped) {
    throw std::runtime_error(
        c10::str("the gradients of ", skipped_in_a_row_, " updates in a row were not finite; ",
                 "check the data and the loss for NaN, or lower the learning rate"));
  }
  if (std::has_single_bit(static_cast<std::uint64_t>(++skipped_)) && accelerator.is_main()) {
    detail::notice(c10::str("skipped update ", updates + 1, ", whose gradients are not finite (",
                            skipped_, " skipped so far)"));
  }
  return false;
}

/// After a skipped update, resets BatchNorm's running means and variances that are not finite to
/// their values from before that update's steps. Otherwise one NaN would stay in them forever.
void Trainer::Impl::restore_statistics() const {
  for (std::size_t i = 0; i < statistics_.size(); ++i) {
    statistics_[i].copy_(statistics_[i].where(statistics_[i].isfinite(), prior_statistics_[i]));
  }
}

detail::OptimizerState Trainer::Impl::optimizer_state() const {
  return detail::OptimizerState(optimizer_, &replica.model(), sharding_ ? &*sharding_ : nullptr);
}

StateDict Trainer::Impl::state() const {
  require_consistent();
  StateDict state{{"updates", at::scalar_tensor(updates, at::kLong)}};
  detail::nest(state, "parallel", replica.state());
  detail::nest(state, "optimizer", optimizer_state().tensors());
  detail::nest(state, "scaler", scaler.state());
  if (options_.scheduler) detail::nest(state, "scheduler", detail::state_of(*options_.scheduler));
  return state;
}

void Trainer::Impl::load_state(const StateDict& state) {
  optimizer_state().load(detail::unnest(state, "optimizer"));
  updates = state.at("updates").item<std::int64_t>();
  replica.load_state(detail::unnest(state, "parallel"));
  scaler.load_state(detail::unnest(state, "scaler"));
  // If the saved run had no scheduler, this run's scheduler starts from its first step.
  const StateDict schedule = detail::unnest(state, "scheduler");
  if (options_.scheduler && !schedule.empty()) detail::load_state(*options_.scheduler, schedule);
  if (!options_.scheduler && !schedule.empty() && accelerator.is_main()) {
    detail::notice("the saved run had a scheduler and this one has none, so its last rate stays");
  }
  update_interrupted_ = stop_requested = stop_agreed = false;
  skipped_in_a_row_ = 0;
}

Trainer::Trainer(const Accelerator& accelerator, const ModuleRef& model,
                 torch::optim::Optimizer& optimizer, const TrainerOptions& options)
    : impl_(std::make_shared<Impl>(accelerator, model, optimizer, resolve(options))) {}

Step Trainer::step(const Batch& batch, const std::function<Loss()>& loss) {
  const auto loss_of_batch = [&] {
    const Accelerator& accelerator = impl_->accelerator;
    if (detail::Context::of(accelerator)->debug) require_on_device(batch, accelerator);
    if (batch.real == 0 && !batch.indices.defined()) {
      throw std::invalid_argument(
          "a Batch that does not come from a Loader needs its rows in 'real'");
    }
    Loss value = batch.real > 0 ? loss() : Loss::none();
    if (!value.count) value.count = batch.real;
    return value;
  };
  return impl_->step(loss_of_batch, batch.last);
}

Step Trainer::step(const std::function<Loss()>& loss) { return impl_->step(loss, /*last=*/false); }

Step Trainer::flush() { return accumulating() ? impl_->step(Loss::none, /*last=*/true) : Step(); }

void Trainer::request_stop() { impl_->stop_requested = true; }

bool Trainer::should_stop() const { return impl_->stop_agreed; }

std::int64_t Trainer::updates() const { return impl_->updates; }

bool Trainer::accumulating() const { return impl_->replica.accumulating(); }

const ModuleRef& Trainer::model() const { return impl_->replica.model(); }

const GradScaler& Trainer::scaler() const { return impl_->scaler; }

StateDict Trainer::state() const {
  StateDict state = copy_of(impl_->state());
  const Accelerator& accelerator = impl_->accelerator;
  if (impl_->sharded()) state["shard"] = at::tensor({accelerator.rank(), accelerator.world_size()});
  return state;
}

void Trainer::load_state(const StateDict& state) {
  if (const auto shard = state.find("shard"); shard != state.end()) {
    const int rank = shard->second[0].item<int>();
    const int ranks = shard->second[1].item<int>();
    const Accelerator& accelerator = impl_->accelerator;
    if (!impl_->sharded() || rank != accelerator.rank() || ranks != accelerator.world_size()) {
      throw std::invalid_argument(
          c10::str("this state has only the optimizer's share of rank ", rank, " of ", ranks,
                   "; Checkpoints::track(name, trainer) saves it for any number of ranks"));
    }
  }
  impl_->load_state(copy_of(state));
}

}  // namespace accel
