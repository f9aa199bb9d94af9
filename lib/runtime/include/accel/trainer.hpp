// The training step, with its parts in the one order that is right.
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
  int accumulate = 1;    ///< Steps for each update. --gradient_accumulation_steps overrides it.
  double clip_norm = 0;  ///< The largest gradient norm; 0 does not clip.
  torch::optim::LRScheduler* scheduler = nullptr;  ///< Stepped once for each update.
  GradScalerOptions scaler;
  DataParallelOptions parallel;
  /// Each rank keeps and updates only its share of the optimizer's state (ZeRO-1). For LibTorch's
  /// SGD, Adam, AdamW, Adagrad and RMSprop.
  bool shard_optimizer = false;
  bool skip_nonfinite = true;  ///< All ranks skip an update whose gradients have NaN or infinity.
  /// Called on every rank with the reduced and unscaled gradients, before clipping and the update.
  std::function<void()> before_update;
};

/// What one step did.
struct Step {
  at::Tensor loss;       ///< This rank's own, detached; 0 if it had only padding.
  bool updated = false;  ///< The window ended, and the weights changed.
  bool skipped = false;  ///< The window ended, but had no samples or its gradients were not finite.
  at::Tensor grad_norm;  ///< Before clipping. Only for an update with `clip_norm`.
  /// At the end of a window with samples: their mean loss over all its steps and all ranks.
  std::optional<double> global_loss;
};

/// Accumulates, reduces once, unscales, clips, updates, schedules and zeroes. The optimizer and the
/// scheduler must outlive it. Copies of this object are handles to the same thing.
class ACCEL_API Trainer {
 public:
  Trainer(const Accelerator& accelerator, const ModuleRef& model,
          torch::optim::Optimizer& optimizer, const TrainerOptions& options = {});

  /// Runs `loss` under autocast and learns from it. An epoch's last batch ends the window.
  /// `loss` is not called for a batch of padding, so it must not enter a collective. If the step
  /// throws on one rank, the others throw WindowDiscarded from the same call.
  Step step(const Batch& batch, const std::function<Loss()>& loss);
  /// The same, for data that does not come from a Loader.
  Step step(const std::function<Loss()>& loss);
  /// Ends a window early. It does nothing between windows.
  Step flush();

  /// Any one rank may call this, from any thread.
  void request_stop();
  /// Becomes true on all ranks together, at the end of the first window after a `request_stop`.
  bool should_stop() const;

  /// Updates so far, with those before a resume.
  std::int64_t updates() const;
  bool accumulating() const;
  const ModuleRef& model() const;
  const GradScaler& scaler() const;

  /// All that an exact resume needs besides the model's own state. Throws while accumulating.
  /// With a sharded optimizer it is this rank's own.
  StateDict state() const;
  void load_state(const StateDict& state);

 private:
  friend class Checkpoints;
  class Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace accel
