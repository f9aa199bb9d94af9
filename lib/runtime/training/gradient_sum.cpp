#include "training/gradient_sum.hpp"

#include <algorithm>
#include <stdexcept>

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/distributed/c10d/reducer.hpp>

namespace accel::detail {
namespace {

using Buckets = std::vector<std::vector<std::size_t>>;

/// The last layers' gradients come first, so their bucket goes first.
Buckets assign_buckets(const std::vector<at::Tensor>& parameters, std::int64_t bucket_bytes) {
  const auto first = std::min<std::int64_t>(c10d::kDefaultFirstBucketBytes, bucket_bytes);
  Buckets buckets = std::get<0>(c10d::compute_bucket_assignment_by_size(
      parameters, {static_cast<std::size_t>(first), static_cast<std::size_t>(bucket_bytes)}));
  std::ranges::reverse(buckets);
  return buckets;
}

/// With a hook, the Reducer leaves out its own division: a pass over all gradients that would
/// weight the ranks equally, whatever their counts.
class SumHook : public c10d::CommHookInterface {
 public:
  SumHook(c10::intrusive_ptr<c10d::Backend> backend, bool& done)
      : backend_(std::move(backend)), done_(done) {}

  c10::intrusive_ptr<c10::ivalue::Future> runHook(c10d::GradBucket& bucket) override {
    done_ = bucket.isLast();
    std::vector<at::Tensor> tensors{bucket.getBufferRef()};
    return backend_->allreduce(tensors)->getFuture();
  }

  at::Tensor parseHookResult(const c10::IValue& result) override {
    return c10d::detail::parseCppCommHookResult(result);
  }

 private:
  c10::intrusive_ptr<c10d::Backend> backend_;
  bool& done_;
};

/// Later versions of LibTorch take one more argument than 2.10: a list of bucket sizes.
template <typename Reducer, typename... Arguments>
std::unique_ptr<Reducer> make_reducer(const Arguments&... arguments) {
  using Base = typename Reducer::Base;
  if constexpr (requires { Base({}, {}, {}, {}, 0, false, false, {}, 0, false, false); }) {
    return std::make_unique<Reducer>(arguments...);
  } else {
    return std::make_unique<Reducer>(arguments..., std::vector<std::int64_t>());
  }
}

}  // namespace

class GradientSum::Reducer : public c10d::Reducer {
 public:
  using Base = c10d::Reducer;

  template <typename... Newer>
  Reducer(const c10::intrusive_ptr<c10d::ProcessGroup>& group,
          const std::vector<at::Tensor>& parameters, std::int64_t bucket_bytes,
          const Newer&... newer)
      : c10d::Reducer(parameters, assign_buckets(parameters, bucket_bytes), group,
                      /*expect_sparse_gradients=*/{}, bucket_bytes,
                      /*find_unused_parameters=*/false, /*gradient_as_bucket_view=*/true,
                      /*param_names=*/{}, c10d::kDefaultFirstBucketBytes,
                      /*skip_all_reduce_unused_params=*/false, /*use_python_reducer=*/false,
                      newer...) {
    // Buckets that changed after the first step would change the order of the sums, and a resumed
    // run would then differ in its last bits.
    has_rebuilt_bucket_ = true;
    register_comm_hook(
        std::make_unique<SumHook>(group->getBackend(parameters[0].device().type()), done));
  }

  bool done = false;
};

GradientSum::GradientSum(const Group& group, std::vector<NamedTensor> parameters,
                         std::int64_t bucket_bytes)
    : parameters_(std::move(parameters)), reached_(parameters_.size()) {
  std::vector<at::Tensor> tensors;
  tensors.reserve(parameters_.size());
  for (const auto& parameter : parameters_) tensors.push_back(parameter.tensor);
  reducer_ = make_reducer<Reducer>(group.process_group(), tensors, bucket_bytes);

  for (std::size_t i = 0; i < tensors.size(); ++i) {
    hooks_.push_back(tensors[i].register_hook([this, i](const at::Tensor& gradient) {
      reached_[i] = true;
      if (!gradient.defined() || !gradient.is_sparse()) return;
      throw std::runtime_error("'" + parameters_[i].name + "' has a sparse gradient, which " +
                               "cannot be reduced; make its Embedding with sparse(false)");
    }));
  }
}

GradientSum::~GradientSum() {
  for (std::size_t i = 0; i < hooks_.size(); ++i) parameters_[i].tensor.remove_hook(hooks_[i]);
}

std::vector<double> GradientSum::run(const std::function<void()>& backward) {
  std::ranges::fill(reached_, false);
  reducer_->done = false;
  reducer_->prepare_for_forward();
  reducer_->prepare_for_backward({});
  backward();

  // The Reducer waits for every parameter. Its own search for unused ones walks the graph and adds
  // a collective to every step; a second pass, of zeros, costs only the ranks that have some.
  std::vector<double> used;
  std::vector<at::Tensor> missed;
  std::vector<at::Tensor> zeros;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const at::Tensor& parameter = parameters_[i].tensor;
    used.push_back(parameter.grad().defined());
    if (reached_[i]) continue;
    missed.push_back(parameter);
    zeros.push_back(at::zeros_like(parameter));
  }
  if (!missed.empty()) torch::autograd::backward(missed, zeros);
  if (!reducer_->done) {
    throw std::runtime_error(
        "the gradients were not reduced, because the model's type or device was changed after it "
        "was prepared; change them before");
  }

  // The gradients are views of the buckets, on which Optimizer::zero_grad would throw.
  for (const auto& parameter : parameters_) {
    at::Tensor& gradient = parameter.tensor.mutable_grad();
    gradient = gradient.tensor_data();
  }
  return used;
}

}  // namespace accel::detail
