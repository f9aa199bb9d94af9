// A learning-rate schedule with a linear warm-up and a cosine decay, which LibTorch lacks.
#pragma once

#include <cstdint>
#include <vector>

#include <torch/optim/schedulers/lr_scheduler.h>

#include <accel/fwd.hpp>

namespace accel {

struct WarmupCosineOptions {
  /// The number of updates in which the learning rate rises from 0 to the optimizer's own.
  std::int64_t warmup = 0;
  std::int64_t total = 0;  ///< The total number of updates, including the warm-up.
  double floor = 0;        ///< The fraction of the peak rate that remains from update `total` on.
};

/// A linear warm-up followed by a cosine decay, with the same rates as transformers' "cosine"
/// schedule. Unlike LibTorch's schedulers, the constructor sets the rate of the first update.
class ACCEL_API WarmupCosine : public torch::optim::LRScheduler {
 public:
  WarmupCosine(torch::optim::Optimizer& optimizer, const WarmupCosineOptions& options);

 private:
  std::vector<double> get_lrs() override;
  double factor(std::int64_t update) const;

  WarmupCosineOptions options_;
  std::vector<double> peaks_;
};

}  // namespace accel
