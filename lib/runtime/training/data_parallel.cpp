#include <algorithm>
#include <cmath>
#include <stdexcept>

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>

#include <accel/data_parallel.hpp>

#include "context.hpp"
#include "process/heartbeat.hpp"
#include "training/gradient_sum.hpp"
#include "training/modules.hpp"

namespace accel {

using detail::Group;
using detail::NamedTensor;

namespace {

double count_of(const Loss& loss) {
  const double count = loss.count.value_or(1);
  if (!std::isfinite(count) || count < 0) {
    throw std::invalid_argument(c10::str("a loss cannot be the mean over ", count, " samples"));
  }
  if (count > 0 && (!loss.mean.defined() || loss.mean.numel() != 1)) {
    throw std::invalid_argument("a loss must be one number, the mean over its samples, and not " +
                                (loss.mean.defined() ? detail::describe(loss.mean) : "undefined"));
  }
  return count;
}

std::vector<at::Tensor> tensors_of(const std::vector<NamedTensor>& named) {
  std::vector<at::Tensor> tensors;
  tensors.reserve(named.size());
  for (const auto& each : named) tensors.push_back(each.tensor);
  return tensors;
}

/// Ranks with different models would exchange memory that means different things.
void require_same_tensors(Group& group, const std::vector<NamedTensor>& tensors) {
  std::vector<std::string> lines;
  lines.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    lines.push_back(c10::str(name, " is ", detail::describe(tensor),
                             tensor.is_contiguous() ? "" : c10::str(", strided ", tensor.strides()),
                             tensor.requires_grad() ? "" : ", not trained"));
  }
  const std::string mine = c10::Join("\n", lines) + "\n";
  const std::string theirs = group.broadcast(mine);
  // The first line in which any rank differs from rank 0.
  const auto differs = std::ranges::mismatch(mine, theirs).in1;
  const auto line = mine == theirs ? INT64_MAX : std::count(mine.begin(), differs, '\n');
  const at::Tensor first = at::scalar_tensor(std::int64_t{line}, at::kLong);
  group.all_reduce(first, Reduction::min);
  if (const auto at = first.item<std::int64_t>(); at != INT64_MAX) {
    group.require_same(at < std::ssize(lines) ? lines[at] : "has no more tensors",
                       "every rank must prepare the same model");
  }
}

}  // namespace

/// A window's gradient is the sum of count × gradient over its losses, divided by its total count.
/// That total is known only afterwards, so each backward pass divides by `usual_count_`, and the
/// gradients need another pass only where the total turns out to be different.
class DataParallel::Impl {
 public:
  Impl(const Accelerator& accelerator, const ModuleRef& module, const DataParallelOptions& options)
      : model(module), context_(detail::Context::of(accelerator)), options_(options) {
    if (options.bucket_bytes < 1) throw std::invalid_argument("bucket_bytes must be positive");
    detail::move_to(model, context_->device);
    all_parameters_ = detail::parameters_of(model);
    const auto buffers = detail::buffers_of(model);
    buffers_ = tensors_of(buffers);

    auto everything = all_parameters_;
    everything.insert(everything.end(), buffers.begin(), buffers.end());
    const Group::Call call(group(), "prepare");
    require_same_tensors(group(), everything);
    group().broadcast(tensors_of(everything), 0);
    choose_parameters();
  }

  void accumulate(const Loss& loss) {
    const double count = count_of(loss);
    if (!accumulating) open_window(count);
    backward(loss, count);
    detail::post_progress();
  }

  double reduce(const Loss& loss) {
    const double count = count_of(loss);
    if (!accumulating) open_window(count);
    const Group::Call call(group(), "reduce_gradients", {}, signature_);
    std::vector<double> sums;  // How many ranks used each parameter, and then the total count.
    if (sum_) {
      sums = sum_->run([&] { backward(loss, count); });
    } else {
      backward(loss, count);
    }
    sums.push_back(window_count_);
    context_->sum_and_vote(sums);
    for (std::size_t i = 0; i + 1 < sums.size(); ++i) {
      if (sums[i] == 0) parameters[i].mutable_grad().reset();
    }
    if (options_.sync_buffers) group().broadcast(buffers_, 0);

    const double total = sums.back();
    if (total != usual_count_) {
      const at::NoGradGuard no_grad;
      if (const auto all = gradients(); !all.empty()) at::_foreach_mul_(all, usual_count_ / total);
      usual_count_ = std::max(usual_count_, total);
    }
    accumulating = false;
    detail::post_step(++windows_);
    return total;
  }

  at::Tensor clip_grad_norm(double max_norm) const {
    require_reduced("clip the gradients");
    const auto all = gradients();
    if (all.empty()) return at::scalar_tensor(0, context_->device);
    const at::NoGradGuard no_grad;
    at::Tensor norm = at::linalg_vector_norm(at::stack(at::_foreach_norm(all)));
    // The factor stays on the device, so that nothing waits for it.
    constexpr double kEpsilon = 1e-6;
    at::_foreach_mul_(all, norm.add(kEpsilon).reciprocal_().mul_(max_norm).clamp_max_(1));
    return norm;
  }

  void zero_grad() const {
    require_reduced("zero the gradients");
    for (const auto& parameter : all_parameters_) parameter.tensor.mutable_grad().reset();
  }

  StateDict state() const {
    require_reduced("save");
    return {{"windows", at::scalar_tensor(windows_, at::kLong)},
            {"usual_count", at::scalar_tensor(usual_count_, at::kDouble)},
            {"world_size", at::scalar_tensor(group().size(), at::kLong)}};
  }

  void load_state(const StateDict& state) {
    accumulating = false;
    windows_ = state.at("windows").item<std::int64_t>();
    const bool same_world = state.at("world_size").item<std::int64_t>() == group().size();
    usual_count_ = same_world ? state.at("usual_count").item<double>() : 0;
  }

  const ModuleRef model;
  std::vector<at::Tensor> parameters;
  bool accumulating = false;

 private:
  Group& group() const { return context_->group; }

  void choose_parameters() {
    std::vector<NamedTensor> trained;
    std::ranges::copy_if(all_parameters_, std::back_inserter(trained),
                         [](const auto& each) { return each.tensor.requires_grad(); });
    parameters = tensors_of(trained);
    signature_ = c10::str(trained.size(), " parameters", trained.empty() ? "" : " from ",
                          trained.empty() ? "" : trained[0].name);
    sum_.reset();
    if (group().connected() && !trained.empty()) {
      sum_ = std::make_unique<detail::GradientSum>(group(), trained, options_.bucket_bytes);
    }
  }

  bool frozen_set_changed() const {
    const auto trained = [](const NamedTensor& each) { return each.tensor.requires_grad(); };
    return std::ranges::count_if(all_parameters_, trained) != std::ssize(parameters) ||
           !std::ranges::all_of(parameters, [](const auto& each) { return each.requires_grad(); });
  }

  void open_window(double first_count) {
    if (frozen_set_changed()) {
      const Group::Call call(group(), "prepare");
      require_same_tensors(group(), all_parameters_);
      choose_parameters();
    }
    if (parameters.empty()) throw std::logic_error("the model has no parameters that are trained");
    if (usual_count_ == 0) {
      const Group::Call call(group(), "count_samples");
      std::vector<double> counts{first_count};
      context_->sum_and_vote(counts);
      usual_count_ = counts[0] > 0 ? counts[0] : 1;
    }
    zero_grad();
    window_count_ = 0;
    accumulating = true;
  }

  void backward(const Loss& loss, double count) {
    if (count == 0) return;
    // Naming the parameters keeps a generator's loss out of the discriminator's gradients.
    loss.mean.backward(at::full_like(loss.mean, count / usual_count_), /*retain_graph=*/false,
                       /*create_graph=*/false, at::TensorList(parameters));
    window_count_ += count;
  }

  std::vector<at::Tensor> gradients() const {
    std::vector<at::Tensor> defined;
    for (const auto& parameter : parameters) {
      if (parameter.grad().defined()) defined.push_back(parameter.grad());
    }
    return defined;
  }

  void require_reduced(const char* action) const {
    if (!accumulating) return;
    throw std::logic_error(c10::str("cannot ", action, " in the middle of an accumulation window; ",
                                    "wait until accumulating() is false"));
  }

  const std::shared_ptr<detail::Context> context_;
  const DataParallelOptions options_;
  std::vector<NamedTensor> all_parameters_;
  std::vector<at::Tensor> buffers_;
  std::string signature_;  ///< Tells one model's reduction from another's, in debug mode.
  std::unique_ptr<detail::GradientSum> sum_;
  double window_count_ = 0;  ///< On this rank.
  double usual_count_ = 0;   ///< The largest total so far; the same on every rank.
  std::int64_t windows_ = 0;
};

DataParallel::DataParallel(const Accelerator& accelerator, const ModuleRef& model,
                           const DataParallelOptions& options)
    : impl_(std::make_shared<Impl>(accelerator, model, options)) {}

void DataParallel::accumulate(const Loss& loss) { impl_->accumulate(loss); }

double DataParallel::reduce(const Loss& loss) { return impl_->reduce(loss); }

at::Tensor DataParallel::clip_grad_norm(double max_norm) { return impl_->clip_grad_norm(max_norm); }

void DataParallel::zero_grad() { impl_->zero_grad(); }

const ModuleRef& DataParallel::model() const { return impl_->model; }

const std::vector<at::Tensor>& DataParallel::parameters() const { return impl_->parameters; }

bool DataParallel::accumulating() const { return impl_->accumulating; }

StateDict DataParallel::state() const { return impl_->state(); }

void DataParallel::load_state(const StateDict& state) { impl_->load_state(state); }

}  // namespace accel
