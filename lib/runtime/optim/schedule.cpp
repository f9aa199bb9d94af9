// Implements the WarmupCosine learning-rate schedule.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>

#include <accel/schedule.hpp>

namespace accel {

WarmupCosine::WarmupCosine(torch::optim::Optimizer& optimizer, const WarmupCosineOptions& options)
    : LRScheduler(optimizer), options_(options), peaks_(get_current_lrs()) {
  if (options.total < 1 || options.warmup < 0 || options.warmup > options.total) {
    throw std::invalid_argument(c10::str("a schedule cannot warm up for ", options.warmup, " of ",
                                         options.total, " updates; set total to the run's length"));
  }
  if (!(options.floor >= 0 && options.floor <= 1)) {
    throw std::invalid_argument("a schedule's floor is a share of the rate, from 0 to 1");
  }
  if (std::ranges::count(peaks_, 0.0) == std::ssize(peaks_)) {
    throw std::invalid_argument(
        "the optimizer's rate is 0, as an earlier schedule may have left it; set it to the peak "
        "first");
  }
  for (auto& group : optimizer.param_groups()) {
    group.options().set_lr(group.options().get_lr() * factor(0));
  }
}

double WarmupCosine::factor(std::int64_t update) const {
  const auto [warmup, total, floor] = options_;
  if (update < warmup) return static_cast<double>(update) / warmup;
  if (update >= total) return floor;
  const double angle = std::numbers::pi * (update - warmup) / (total - warmup);
  return floor + (1 - floor) * (1 + std::cos(angle)) / 2;
}

std::vector<double> WarmupCosine::get_lrs() {
  std::vector<double> rates = get_current_lrs();
  // A parameter group that was added after the constructor has not been scheduled yet, so record
  // its current learning rate as its peak.
  peaks_.insert(peaks_.end(), rates.begin() + std::min(peaks_.size(), rates.size()), rates.end());
  // LRScheduler::step() calls this function before it increments step_count_, hence the + 1.
  for (std::size_t i = 0; i < rates.size(); ++i) rates[i] = peaks_[i] * factor(step_count_ + 1);
  return rates;
}

}  // namespace accel
