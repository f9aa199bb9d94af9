#include "training/replica.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>

#include "data/position.hpp"
#include "process/activity.hpp"
#include "process/heartbeat.hpp"
#include "process/system.hpp"
#include "training/on_unwind.hpp"

namespace accel::detail {
namespace {

std::vector<at::Tensor> tensors_of(const std::vector<NamedTensor>& named) {
  std::vector<at::Tensor> tensors;
  tensors.reserve(named.size());
  for (const auto& each : named) tensors.push_back(each.tensor);
  return tensors;
}

bool is_trained(const NamedTensor& each) { return each.tensor.requires_grad(); }

}  // namespace

Replica::Replica(const Accelerator& accelerator, const ModuleRef& module,
                 const DataParallelOptions& options)
    : model_(module), context_(Context::of(accelerator)), options_(options) {
  if (options.bucket_bytes < 1) throw std::invalid_argument("bucket_bytes must be positive");
  move_to(model_, context_->device);
  all_parameters_ = parameters_of(model_);
  const auto buffers = buffers_of(model_);
  buffers_ = tensors_of(buffers);

  auto everything = all_parameters_;
  everything.insert(everything.end(), buffers.begin(), buffers.end());
  const Group::Call call(group(), "prepare");
  require_same_layout(group(), everything);
  group().broadcast(tensors_of(everything), 0);
  watch_.emplace(model_);
  choose_parameters();
}

double Replica::count_of(const Loss& loss) {
  const double count = loss.count.value_or(1);
  if (!std::isfinite(count) || count < 0) {
    throw std::invalid_argument(c10::str("a loss cannot be the mean over ", count, " samples"));
  }
  if (count > 0 && (!loss.mean.defined() || loss.mean.numel() != 1)) {
    throw std::invalid_argument("a loss must be one number, the mean over its samples, and not " +
                                (loss.mean.defined() ? describe(loss.mean) : "undefined"));
  }
  return count;
}

void Replica::choose_parameters() {
  std::vector<NamedTensor> trained;
  std::ranges::copy_if(all_parameters_, std::back_inserter(trained), is_trained);
  parameters_ = tensors_of(trained);
  signature_ = c10::str(trained.size(), " parameters", trained.empty() ? "" : " from ",
                        trained.empty() ? "" : trained[0].name);
  sum_.reset();
  if (group().connected() && !trained.empty()) {
    sum_ = std::make_unique<GradientSum>(group(), trained, options_.bucket_bytes);
  }
}

bool Replica::frozen_set_changed() const {
  return std::ranges::count_if(all_parameters_, is_trained) != std::ssize(parameters_) ||
         !std::ranges::all_of(parameters_, [](const auto& each) { return each.requires_grad(); });
}

void Replica::open(double first_count) {
  note_training();
  if (accumulating_) return;
  zero_grad();
  if (frozen_set_changed()) {
    const Group::Call call(group(), "prepare");
    require_same_layout(group(), all_parameters_);
    choose_parameters();
  }
  if (parameters_.empty()) {
    watch_->require_unchanged();
    throw std::logic_error("the model has no parameters that are trained");
  }
  if (usual_count_ == 0) {
    const Group::Call call(group(), "count_samples");
    std::vector<double> counts{first_count};
    context_->sum_and_vote(counts);
    usual_count_ = counts[0] > 0 ? counts[0] : 1;
  }
  compare_weights_ |= watch_->unusual_writes() || context_->debug;
  window_count_ = 0;
  steps_ = 0;
  failed_ = false;
  accumulating_ = true;
}

void Replica::backward(const Loss& loss, double count, bool ends_window) {
  const OnUnwind on_failure([&] { mark_failed(); });
  if (steps_++ == 0 && !failed_) watch_->require_unchanged();
  if (count == 0) return;
  const auto pass = [&] { saw_unregistered_ |= backward_.run(loss.mean, count / usual_count_); };
  sum_ ? sum_->collect(pass, ends_window) : pass();
  window_count_ += count;
}

void Replica::accumulate(const Loss& loss) {
  const double count = count_of(loss);
  open(count);
  backward(loss, count, /*ends_window=*/false);
  post_progress();
}

Replica::Totals Replica::reduce(const Loss& loss, const Extras& extras) {
  const double count = count_of(loss);
  open(count);
  const Group::Call call(group(), "reduce_gradients", {}, signature_);
  {
    const OnUnwind release_the_others([&] { close(extras); });
    const Phase phase(Phase::computing);
    backward(loss, count, /*ends_window=*/true);
  }
  return close(extras);
}

bool Replica::sync_step(bool at_end) {
  const Group::Call call(group(), "step", {}, signature_);
  std::array<double, 2> votes{failed_ ? 1.0 : 0.0, at_end ? 0.0 : 1.0};
  group().all_reduce(at::from_blob(votes.data(), {2}, at::kDouble), Reduction::sum);
  if (votes[0] > 0) discard();
  return votes[1] == 0;
}

Replica::Totals Replica::close(const Extras& extras) {
  const at::NoGradGuard no_grad;
  enum Vote { kCount, kFailed, kCompareWeights, kUnregistered, kBatch, kBatchSquared, kExtras };
  constexpr std::int64_t kKeepsSumsExact = 4096;
  const double batch = current_batch_number() % kKeepsSumsExact;
  const std::vector<double> usage = sum_ ? sum_->finish() : std::vector<double>();
  const std::vector<double> more = extras ? extras() : std::vector<double>();
  std::vector<double> sums{window_count_,
                           failed_ ? 1.0 : 0.0,
                           compare_weights_ ? 1.0 : 0.0,
                           std::exchange(saw_unregistered_, false) ? 1.0 : 0.0,
                           batch,
                           batch * batch};
  sums.insert(sums.end(), more.begin(), more.end());
  sums.insert(sums.end(), usage.begin(), usage.end());
  context_->sum_and_vote(sums);
  if (sums[kFailed] > 0) discard();

  accumulating_ = false;
  if (sum_) sum_->settle(std::span(sums).last(usage.size()));
  // All ranks must be at the same batch number, which holds exactly if the numbers' variance is 0.
  if (group().size() * sums[kBatchSquared] != sums[kBatch] * sums[kBatch]) {
    throw std::logic_error(
        "the ranks end this window at different batches, since one has left out or repeated a "
        "step; "
        "a rank that cannot use its batch must still take the step, with Loss::none()");
  }
  if (sum_ && sums[kCompareWeights] > 0) require_same_values(group(), all_parameters_);
  compare_weights_ = false;
  if (options_.sync_buffers) group().broadcast(buffers_, 0);
  if (sums[kUnregistered] > 0) check_idle_parameters();

  const double total = sums[kCount];
  if (total != usual_count_) {
    if (const auto all = gradients(); !all.empty()) at::_foreach_mul_(all, usual_count_ / total);
    usual_count_ = std::max(usual_count_, total);
  }
  post_step(++windows_);
  return {total, {sums.begin() + kExtras, sums.begin() + kExtras + std::ssize(more)}};
}

void Replica::discard() {
  accumulating_ = false;
  zero_grad();
  if (windows_ == 0) usual_count_ = 0;
  std::vector<int> failed;
  const auto answers = group().gather(failed_ ? "failed" : "");
  for (int rank = 0; rank < group().size(); ++rank) {
    if (!answers[rank].empty()) failed.push_back(rank);
  }
  const std::string message = c10::str("a step failed on rank ", c10::Join(", ", failed),
                                       ", so every rank has discarded the window's gradients");
  // On the rank whose step threw, the program catches that original exception and never sees the
  // WindowDiscarded below, so print its message.
  if (group().rank() == failed[0] && std::uncaught_exceptions() > 0) notice(message);
  throw WindowDiscarded(message);
}

/// Warns of registered parameters without a gradient, after the loss was seen to depend on an
/// unregistered tensor. Such a tensor may be just an input. It may also be a new layer that the
/// program assigned to a member, which leaves the registered layer unused.
void Replica::check_idle_parameters() {
  for (const NamedTensor& each : all_parameters_) {
    if (!is_trained(each) || each.tensor.grad().defined()) continue;
    watch_->require_held(each.name);
    if (std::exchange(warned_of_unregistered_, true) || group().rank() != 0) continue;
    notice("'" + each.name + "' gets no gradient, while the loss depends on a tensor that is not " +
           "registered and so is not trained; to swap a layer, call replace_module before prepare");
  }
}

std::vector<at::Tensor> Replica::gradients() const {
  std::vector<at::Tensor> defined;
  for (const auto& parameter : parameters_) {
    if (parameter.grad().defined()) defined.push_back(parameter.grad());
  }
  return defined;
}

at::Tensor Replica::gradient_norm() const {
  auto all = gradients();
  if (all.empty()) return at::scalar_tensor(0, context_->device);
  const at::NoGradGuard no_grad;
  for (auto& each : all) {
    if (each.is_sparse()) each = each.coalesce().values();
  }
  return at::linalg_vector_norm(at::stack(at::_foreach_norm(all)));
}

void Replica::clip(const at::Tensor& norm, double max_norm) const {
  const auto all = gradients();
  if (all.empty()) return;
  const at::NoGradGuard no_grad;
  // Compute the factor on the device, so that the CPU does not have to wait for the norm.
  constexpr double kEpsilon = 1e-6;
  at::_foreach_mul_(all, norm.add(kEpsilon).reciprocal_().mul_(max_norm).clamp_max_(1));
}

void Replica::zero_grad() const {
  require_reduced("zero the gradients");
  for (const auto& parameter : all_parameters_) parameter.tensor.mutable_grad().reset();
}

void Replica::require_reduced(const char* action) const {
  if (!accumulating_) return;
  throw std::logic_error(c10::str("cannot ", action, " in the middle of an accumulation window; ",
                                  "wait until accumulating() is false"));
}

StateDict Replica::state() const {
  require_reduced("save");
  return {{"windows", at::scalar_tensor(windows_, at::kLong)},
          {"usual_count", at::scalar_tensor(usual_count_, at::kDouble)},
          {"world_size", at::scalar_tensor(group().size(), at::kLong)}};
}

void Replica::load_state(const StateDict& state) {
  accumulating_ = false;
  windows_ = state.at("windows").item<std::int64_t>();
  const bool same_world = state.at("world_size").item<std::int64_t>() == group().size();
  usual_count_ = same_world ? state.at("usual_count").item<double>() : 0;
}

}  // namespace accel::detail
