// A learning-rate schedule that LibTorch lacks.
#pragma once

#include <cstdint>
#include <vector>

#include <torch/optim/schedulers/lr_scheduler.h>

#include <accel/fwd.hpp>

namespace accel {

struct WarmupCosineOptions {
  std::int64_t warmup = 0;  ///< Updates in which the rate rises from 0 to the optimizer's own.
  std::int64_t total = 0;   ///< Updates in all, with the warm-up.
  double floor = 0;         ///< The share of the rate that is left from `total` on.
};

/// A linear warm-up and then half a cosine, with the rates of transformers' "cosine" schedule.
/// Unlike LibTorch's own schedulers, it sets the rate of the first update as it is made.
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
