// Implements Autocast and GradScaler.
#include <stdexcept>

#include <ATen/autocast_mode.h>

#include <accel/accelerator.hpp>
#include <accel/precision.hpp>

namespace accel {
namespace {

/// If gradients overflow even at this loss scale, scaling is not the reason, and training stops.
constexpr double kSmallestScale = 0x1p-24;
/// The cap that keeps the scale finite as a float, however long the gradients stay at zero.
constexpr double kLargestScale = 0x1p64;

}  // namespace

std::string_view to_string(Precision precision) {
  switch (precision) {
    case Precision::bf16: return "bf16";
    case Precision::fp16: return "fp16";
    default: return "fp32";
  }
}

Autocast::Autocast(const Accelerator& accelerator)
    : device_(accelerator.device().type()), active_(accelerator.precision() != Precision::fp32) {
  if (!active_) return;
  outer_enabled_ = at::autocast::is_autocast_enabled(device_);
  outer_type_ = at::autocast::get_autocast_dtype(device_);
  at::autocast::set_autocast_enabled(device_, true);
  at::autocast::set_autocast_dtype(
      device_, accelerator.precision() == Precision::bf16 ? at::kBFloat16 : at::kHalf);
  // Turn off LibTorch's cache of cast weights, which would go stale when the weights are updated.
  outer_cached_ = at::autocast::is_autocast_cache_enabled();
  at::autocast::set_autocast_cache_enabled(false);
}

Autocast::~Autocast() {
  if (!active_) return;
  at::autocast::set_autocast_cache_enabled(outer_cached_);
  at::autocast::set_autocast_enabled(device_, outer_enabled_);
  at::autocast::set_autocast_dtype(device_, outer_type_);
}

GradScaler::GradScaler(const Accelerator& accelerator, const GradScalerOptions& options)
    : enabled_(accelerator.precision() == Precision::fp16),
      growth_interval_(options.growth_interval),
      scale_(options.initial_scale) {
  if (!(scale_ > 0) || growth_interval_ < 1) {
    throw std::invalid_argument(
        "a GradScaler's initial_scale and growth_interval must be positive");
  }
}

at::Tensor GradScaler::scale(const at::Tensor& loss) const {
  if (!enabled_) return loss;
  return loss.to(at::promote_types(loss.scalar_type(), at::kFloat)) * scale_;
}

bool GradScaler::unscale(at::TensorList parameters) {
  if (!enabled_) return true;
  std::vector<at::Tensor> gradients;
  for (const auto& parameter : parameters) {
    if (parameter.grad().defined()) gradients.push_back(parameter.grad());
  }
  if (gradients.empty()) return true;

  const at::NoGradGuard no_grad;
  const auto options = gradients[0].options().dtype(at::kFloat);
  at::Tensor overflowed = at::zeros({1}, options);
  at::_amp_foreach_non_finite_check_and_unscale_(gradients, overflowed,
                                                 at::full({1}, 1 / scale_, options));
  if (overflowed.item<float>() == 0) {
    if (++finite_updates_ % growth_interval_ == 0 && scale_ < kLargestScale) scale_ *= 2;
    return true;
  }
  finite_updates_ = 0;
  scale_ /= 2;
  if (scale_ < kSmallestScale) {
    throw std::runtime_error(
        "the fp16 gradients are not finite at any loss scale; check the loss for NaN, lower the "
        "learning rate, or use bf16");
  }
  return false;
}

StateDict GradScaler::state() const {
  return {{"scale", at::scalar_tensor(scale_, at::kDouble)},
          {"finite_updates", at::scalar_tensor(finite_updates_, at::kLong)}};
}

void GradScaler::load_state(const StateDict& state) {
  scale_ = state.at("scale").item<double>();
  finite_updates_ = state.at("finite_updates").item<std::int64_t>();
}

}  // namespace accel
