// DistributedDataParallel for LibTorch, for loops that need more freedom than a Trainer gives.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include <accel/state.hpp>

namespace accel {

/// A loss that is the mean over `count` samples or tokens. Losses are weighted by their counts, and
/// a loss with a count of 0 is ignored. The default count is Batch::real, or 1 without a batch.
struct Loss {
  Loss(at::Tensor value) : mean(std::move(value)) {}
  template <std::convertible_to<double> Count>
  Loss(at::Tensor value, Count items) : mean(std::move(value)), count(items) {}
  /// Returns a loss with a count of 0, for a rank that has no samples in this step.
  static Loss none() { return {at::Tensor(), 0}; }

  at::Tensor mean;
  std::optional<double> count;
};

/// Thrown when a training step failed on some rank, and all ranks have discarded the gradients
/// accumulated since the last optimizer update. The ranks are still in sync, and can go on
/// training.
struct ACCEL_API WindowDiscarded : std::runtime_error {
  using runtime_error::runtime_error;
};

struct DataParallelOptions {
  /// Gradients are all-reduced in buckets of about this size.
  std::int64_t bucket_bytes = 25 << 20;
  bool sync_buffers = true;  ///< Copy rank 0's buffers to all ranks in each `reduce`.
};

/// Keeps a model the same on every rank. An accumulation window is any number of `accumulate` calls
/// followed by one `reduce`. A window starts with no gradients, and ends with the gradient that one
/// process would get from all the window's samples in one batch. Copies share the same state.
class ACCEL_API DataParallel {
 public:
  /// Moves the model to the rank's device, and gives it rank 0's parameters and buffers.
  DataParallel(const Accelerator& accelerator, const ModuleRef& model,
               const DataParallelOptions& options = {});

  /// Runs a backward pass without all-reducing the gradients. Only this model's gradients change.
  /// If the pass throws, the next `reduce` throws WindowDiscarded on every rank.
  void accumulate(const Loss& loss);
  /// Runs a backward pass, and all-reduces the gradients accumulated since the last `reduce`.
  /// Returns how many samples they cover, over all ranks. A parameter that no rank used is left
  /// with no gradient. If the pass throws on one rank, the other ranks throw WindowDiscarded.
  double reduce(const Loss& loss = Loss::none());

  /// Scales the gradients down to a norm of at most `max_norm`, and returns their norm before that.
  at::Tensor clip_grad_norm(double max_norm);
  void zero_grad();

  const ModuleRef& model() const;
  /// Returns the trainable parameters, with a tied one listed only once. Give these to an
  /// optimizer.
  const std::vector<at::Tensor>& parameters() const;
  /// True if `accumulate` has been called since the last `reduce`.
  bool accumulating() const;

  /// Returns the counters that a checkpoint needs, besides the model's weights, to resume training
  /// exactly. Throws if `accumulating()` is true.
  StateDict state() const;
  void load_state(const StateDict& state);

 private:
  std::shared_ptr<detail::Replica> replica_;
};

}  // namespace accel
