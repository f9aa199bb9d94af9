// The state behind the public Trainer class, which Checkpoints also reads and loads.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include <accel/trainer.hpp>

#include "optim/sharding.hpp"
#include "optim/state.hpp"
#include "training/replica.hpp"

namespace accel {

class Trainer::Impl {
 public:
  Impl(const Accelerator& owner, const ModuleRef& model, torch::optim::Optimizer& optimizer,
       const TrainerOptions& options);

  /// Runs one training step. If `last` is true, it ends gradient accumulation and updates the
  /// weights, however few steps have been accumulated.
  Step step(const std::function<Loss()>& loss, bool last);

  /// Returns the optimizer's, scheduler's and scaler's state, and the counters. Unlike
  /// Trainer::state, it returns the optimizer's own tensors, not copies.
  StateDict state() const;
  /// Uses the given tensors as the new state, without copying them.
  void load_state(const StateDict& state);
  detail::OptimizerState optimizer_state() const;
  bool sharded() const { return sharding_.has_value(); }

  const Accelerator accelerator;
  GradScaler scaler;
  detail::Replica replica;
  std::int64_t updates = 0;
  std::atomic<bool> stop_requested = false;
  bool stop_agreed = false;

 private:
  void adopt_optimizer();
  void begin_window();
  Step backward_and_reduce(Loss loss, bool ends_window, bool failed);
  void update(Step& step);
  bool gradients_are_usable();
  bool gradients_are_finite();
  void restore_statistics() const;
  void require_consistent() const;

  const TrainerOptions options_;
  torch::optim::Optimizer& optimizer_;
  std::optional<detail::Sharding> sharding_;
  std::size_t optimizer_size_ = 0;
  /// The sum of loss × sample count over this rank's steps since the last update.
  at::Tensor loss_sum_;
  /// The running means and variances of BatchNorm and the like.
  std::vector<at::Tensor> statistics_;
  /// The values of `statistics_` before the first step of the current gradient accumulation.
  std::vector<at::Tensor> prior_statistics_;
  std::int64_t skipped_ = 0;
  std::int64_t skipped_in_a_row_ = 0;
  bool update_interrupted_ = false;  ///< True if an update threw, leaving the weights half updated.
};

}  // namespace accel
