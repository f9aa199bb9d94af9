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
/// one with a count of 0 is ignored. The default is the batch's real rows, or 1 with no batch.
struct Loss {
  Loss(at::Tensor value) : mean(std::move(value)) {}
  template <std::convertible_to<double> Count>
  Loss(at::Tensor value, Count items) : mean(std::move(value)), count(items) {}
  /// For a rank that has nothing to add.
  static Loss none() { return {at::Tensor(), 0}; }

  at::Tensor mean;
  std::optional<double> count;
};

/// Part of a window failed on some rank, so all ranks have discarded the window's gradients. They
/// are still in step, and can go on with a new window.
struct ACCEL_API WindowDiscarded : std::runtime_error {
  using runtime_error::runtime_error;
};

struct DataParallelOptions {
  std::int64_t bucket_bytes = 25 << 20;  ///< Gradients travel in pieces of about this size.
  bool sync_buffers = true;              ///< Copy rank 0's buffers to all with each reduction.
};

/// Keeps a model the same on every rank. A window is any number of `accumulate` calls, then one
/// `reduce`; it leaves the gradient that one process would get from all its samples in one batch.
/// A window starts from no gradients. Copies of this object are handles to the same thing.
class ACCEL_API DataParallel {
 public:
  /// Moves the model to the rank's device, and gives it rank 0's parameters and buffers.
  DataParallel(const Accelerator& accelerator, const ModuleRef& model,
               const DataParallelOptions& options = {});

  /// A backward pass with no exchange of gradients. It reaches this model's parameters only.
  /// If it throws, the window's `reduce` throws WindowDiscarded on every rank.
  void accumulate(const Loss& loss);
  /// A backward pass that also reduces the window. Returns the window's count over all ranks.
  /// A parameter that no rank used is left with no gradient. If the pass throws on one rank, the
  /// others throw WindowDiscarded.
  double reduce(const Loss& loss = Loss::none());

  /// Scales the gradients down to at most `max_norm`, and returns the norm that they had.
  at::Tensor clip_grad_norm(double max_norm);
  void zero_grad();

  const ModuleRef& model() const;
  /// The parameters that are not frozen, each once, even if it is tied: give these to an optimizer.
  const std::vector<at::Tensor>& parameters() const;
  /// Whether there is an `accumulate` that no `reduce` has followed yet.
  bool accumulating() const;

  /// What an exact resume needs besides the model's own state. Throws while accumulating.
  StateDict state() const;
  void load_state(const StateDict& state);

 private:
  std::shared_ptr<detail::Replica> replica_;
};

}  // namespace accel
