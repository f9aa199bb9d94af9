// The Trainer, which runs a training step: the forward pass, the backward pass and the update.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include <accel/data_parallel.hpp>
#include <accel/loader.hpp>
#include <accel/precision.hpp>

namespace accel {

struct TrainerOptions {
  /// How many calls of `Trainer::step` accumulate gradients for each optimizer update. The flag
  /// --gradient_accumulation_steps of `accel launch` overrides it.
  int accumulate = 1;
  double clip_norm = 0;  ///< The largest gradient norm; 0 turns clipping off.
  torch::optim::LRScheduler* scheduler = nullptr;  ///< Stepped once for each update.
  GradScalerOptions scaler;
  DataParallelOptions parallel;
  /// If true, each rank keeps and updates only its share of the optimizer's state (ZeRO-1). This
  /// works with LibTorch's SGD, Adam, AdamW, Adagrad and RMSprop.
  bool shard_optimizer = false;
  bool skip_nonfinite = true;  ///< All ranks skip an update whose gradients have NaN or infinity.
  /// Called on every rank with the reduced and unscaled gradients, before clipping and the update.
  std::function<void()> before_update;
};

/// The result of one step. A window is the series of steps whose gradients make one update.
struct Step {
  at::Tensor loss;       ///< This rank's loss, detached; 0 if the batch was padding.
  bool updated = false;  ///< True if the window ended and the weights were updated.
  /// True if an update was due but left out, as it had no samples or its gradients were not finite.
  bool skipped = false;
  at::Tensor grad_norm;  ///< The norm before clipping. Set only for an update with `clip_norm`.
  /// The mean loss over all ranks and all steps whose gradients make this update. It is set only in
  /// the last of those steps, and only if they had samples.
  std::optional<double> global_loss;
};

/// Accumulates gradients and then, once for each update, reduces, unscales and clips them, steps
/// the optimizer and the scheduler, and zeroes the gradients. The optimizer and the scheduler must
/// outlive the Trainer. Copies share the same state.
class ACCEL_API Trainer {
 public:
  Trainer(const Accelerator& accelerator, const ModuleRef& model,
          torch::optim::Optimizer& optimizer, const TrainerOptions& options = {});

  /// Calls `loss` under autocast and runs the backward pass. The weights are updated after every
  /// `accumulate` steps, and after an epoch's last batch. `loss` is not called for a filler batch
  /// (`batch.real` is 0), so it must not call a collective. If the step throws on one rank, the
  /// other ranks throw WindowDiscarded from the same call.
  Step step(const Batch& batch, const std::function<Loss()>& loss);
  /// Runs a step on data that does not come from a Loader.
  Step step(const std::function<Loss()>& loss);
  /// Updates the weights now with the gradients accumulated so far. Does nothing if no step has
  /// been taken since the last update.
  Step flush();

  /// Asks all ranks to stop; see `should_stop`. Any one rank may call this, from any thread.
  void request_stop();
  /// Becomes true on all ranks together, in the first step that ends a gradient accumulation after
  /// any rank has called `request_stop`.
  bool should_stop() const;

  /// Returns the number of updates so far, including those before a resume.
  std::int64_t updates() const;
  bool accumulating() const;
  const ModuleRef& model() const;
  const GradScaler& scaler() const;

  /// Returns a copy of the optimizer's, scheduler's and scaler's state and of the counters: all
  /// that an exact resume needs besides the weights. With `shard_optimizer`, it has only this
  /// rank's share of the optimizer's state. Throws in the middle of gradient accumulation.
  StateDict state() const;
  void load_state(const StateDict& state);

 private:
  friend class Checkpoints;
  class Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace accel
