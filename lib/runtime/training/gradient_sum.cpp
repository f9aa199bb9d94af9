#include "training/gradient_sum.hpp"

#include <deque>
#include <ranges>
#include <stdexcept>

#include <ATen/ops/empty.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/variable.h>

#include "process/heap.hpp"

namespace accel::detail {
namespace {

using torch::autograd::PostAccumulateGradHook;

at::Tensor summable(const at::Tensor& values) {
  return values.is_complex() ? at::view_as_real(values) : values;
}

/// Moves the parameter's gradient, if it has one, into `place`. Later passes then accumulate there.
void move_gradient(const at::Tensor& parameter, const at::Tensor& place) {
  at::Tensor& gradient = parameter.mutable_grad();
  if (!gradient.defined() || gradient.is_same(place)) return;
  place.copy_(gradient.detach());
  gradient = place;
}

}  // namespace

/// While a Hook exists, `action` runs each time that autograd has added to the parameter's
/// gradient. A hook that the program installed runs first, and is restored afterwards.
class GradientSum::Hook {
 public:
  Hook(const at::Tensor& parameter, std::function<void()> action)
      : place_(torch::autograd::impl::post_acc_grad_hooks(parameter)), users_(std::move(place_)) {
    place_ = std::make_unique<Chain>(users_.get(), std::move(action));
  }
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;
  ~Hook() { place_ = std::move(users_); }

 private:
  struct Chain : PostAccumulateGradHook {
    Chain(PostAccumulateGradHook* before, std::function<void()> after)
        : first(before), then(std::move(after)) {}

    void operator()(const at::Tensor& parameter) override {
      if (first) (*first)(parameter);
      then();
    }

    PostAccumulateGradHook* first;
    std::function<void()> then;
  };

  std::unique_ptr<PostAccumulateGradHook>& place_;
  std::unique_ptr<PostAccumulateGradHook> users_;
};

GradientSum::GradientSum(Group& group, const std::vector<NamedTensor>& parameters,
                         std::int64_t bucket_bytes)
    : group_(group) {
  std::size_t first = 0;
  std::int64_t bytes = 0;
  for (const auto& [name, tensor] : parameters | std::views::reverse) {
    if (!slots_.empty() &&
        (bytes >= bucket_bytes || tensor.dtype() != slots_.back().parameter.dtype())) {
      add_bucket(std::exchange(first, slots_.size()), slots_.size());
      bytes = 0;
    }
    slots_.push_back({name, tensor});
    bytes += tensor.nbytes();
  }
  add_bucket(first, slots_.size());
}

void GradientSum::add_bucket(std::size_t first, std::size_t last) {
  const auto slots = std::span(slots_).subspan(first, last - first);
  std::int64_t size = 0;
  for (const Slot& slot : slots) size += slot.parameter.numel();
  const at::Tensor values = at::empty({size}, slots[0].parameter.options());

  std::int64_t offset = 0;
  for (Slot& slot : slots) {
    const at::Tensor& like = slot.parameter;
    const at::Tensor view = like.is_non_overlapping_and_dense()
                                ? values.as_strided(like.sizes(), like.strides(), offset)
                                : values.narrow(0, offset, like.numel()).view(like.sizes());
    // tensor_data() hides from autograd that this is a view; Optimizer::zero_grad throws on views.
    slot.gradient = view.tensor_data();
    slot.bucket = buckets_.size();
    offset += like.numel();
  }
  buckets_.push_back({first, last, summable(values)});
}

void GradientSum::collect(const std::function<void()>& backward, bool ends_window) {
  std::deque<Hook> hooks;
  for (Slot& slot : slots_) {
    hooks.emplace_back(slot.parameter,
                       [this, &slot, ends_window] { on_gradient(slot, ends_window); });
  }
  backward();
}

void GradientSum::on_gradient(Slot& slot, bool ends_window) {
  const std::scoped_lock lock(mutex_);
  if (slot.parameter.grad().defined() && slot.parameter.grad().is_sparse()) {
    slot.parameter.mutable_grad().reset();
    throw std::runtime_error("'" + slot.name + "' has a sparse gradient, which cannot be " +
                             "reduced; make its Embedding with sparse(false)");
  }
  // If the all-reduce of this parameter's bucket has already started, leave the gradient on the
  // parameter. `settle` all-reduces such late gradients separately.
  if (slot.bucket < sent_) return;
  move_gradient(slot.parameter, slot.gradient);
  if (slot.gradient.is_cpu()) release_holes_if_heap_grew();
  if (!ends_window || std::exchange(slot.arrived, true)) return;
  ++buckets_[slot.bucket].arrived;
  const auto is_full = [](const Bucket& each) { return each.arrived == each.last - each.first; };
  while (sent_ < buckets_.size() && is_full(buckets_[sent_])) send_next();
}

void GradientSum::send_next() {
  Bucket& bucket = buckets_[sent_++];
  for (Slot& slot : std::span(slots_).subspan(bucket.first, bucket.last - bucket.first)) {
    move_gradient(slot.parameter, slot.gradient);
    slot.used = slot.parameter.grad().defined();
    if (!slot.used) slot.gradient.zero_();
    slot.parameter.mutable_grad().reset();
  }
  bucket.work = group_.start_sum(bucket.values);
}

std::vector<double> GradientSum::finish() {
  const std::scoped_lock lock(mutex_);
  while (sent_ < buckets_.size()) send_next();
  sent_ = 0;
  for (Bucket& bucket : buckets_) {
    bucket.arrived = 0;
    bucket.work->wait();
  }
  std::vector<double> votes;
  for (Slot& slot : slots_) {
    slot.arrived = false;
    votes.push_back(slot.used);
    votes.push_back(slot.parameter.grad().defined());
  }
  return votes;
}

void GradientSum::settle(std::span<const double> sums) {
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const Slot& slot = slots_[i];
    at::Tensor& gradient = slot.parameter.mutable_grad();
    const bool used = sums[2 * i] > 0;
    const bool late = sums[2 * i + 1] > 0;
    if (late) {
      const at::Tensor rest = gradient.defined() ? gradient : at::zeros_like(slot.gradient);
      group_.all_reduce(summable(rest), Reduction::sum);
      slot.gradient.add_(rest);
    }
    gradient = used || late ? slot.gradient : at::Tensor();
  }
}

}  // namespace accel::detail
