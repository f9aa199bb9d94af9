// Accumulates and reduces the gradients of one rank's copy of a model, for DataParallel and
// Trainer.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <accel/data_parallel.hpp>

#include "context.hpp"
#include "training/backward.hpp"
#include "training/gradient_sum.hpp"
#include "training/same_model.hpp"

namespace accel::detail {

/// One rank's copy of a model. A window is the series of backward passes that lead to one update.
///
/// A window's gradient is the sum of count × gradient over its losses, divided by the total count
/// of all ranks. That total is known only when the window ends. So each backward pass divides by
/// `usual_count_`, and the gradients are rescaled only if the total turns out to be different.
class Replica {
 public:
  /// The result of `reduce`: the number of samples behind the gradients, and the values from the
  /// Extras callback, each summed over all ranks.
  struct Totals {
    double count;
    std::vector<double> extras;
  };
  /// A callback that returns numbers, such as the loss, for `reduce` to sum over the ranks along
  /// with the sample count. It is called after the backward pass.
  using Extras = std::function<std::vector<double>()>;

  Replica(const Accelerator& accelerator, const ModuleRef& module,
          const DataParallelOptions& options);

  /// Returns the number of samples that the loss is a mean over. Throws unless that count is finite
  /// and not negative, and the loss is a single number.
  static double count_of(const Loss& loss);

  /// Starts to accumulate gradients for a new update, unless that is already under way.
  /// `first_count` is the sample count of the first loss.
  void open(double first_count);
  void accumulate(const Loss& loss);
  Totals reduce(const Loss& loss, const Extras& extras = {});

  /// Makes all ranks discard their accumulated gradients, and throw WindowDiscarded, at their next
  /// `sync_step` or `reduce`.
  void mark_failed() { failed_ = true; }
  /// An all-reduce after each accumulation step, so that all ranks throw WindowDiscarded at once if
  /// the step failed on any. `at_end` says that this rank is at its last step before the update.
  /// Returns true if all ranks are; a rank at its last step calls this again until then, so the
  /// ranks may take different numbers of steps.
  bool sync_step(bool at_end);

  /// Returns the gradients of the trainable parameters that have one.
  std::vector<at::Tensor> gradients() const;
  at::Tensor gradient_norm() const;
  /// Scales the gradients down to `max_norm`. `norm` is the result of `gradient_norm`.
  void clip(const at::Tensor& norm, double max_norm) const;
  void zero_grad() const;

  const ModuleRef& model() const { return model_; }
  const std::vector<at::Tensor>& parameters() const { return parameters_; }
  bool accumulating() const { return accumulating_; }
  /// Returns the number of backward passes whose gradients are accumulated but not yet reduced.
  int steps() const { return accumulating_ ? steps_ : 0; }
  void require_reduced(const char* action) const;

  StateDict state() const;
  void load_state(const StateDict& state);

 private:
  Group& group() const { return context_->group; }

  void choose_parameters();
  bool frozen_set_changed() const;
  void backward(const Loss& loss, double count, bool ends_window);
  Totals close(const Extras& extras);
  [[noreturn]] void discard();
  void check_idle_parameters();

  const ModuleRef model_;
  const std::shared_ptr<Context> context_;
  const DataParallelOptions options_;
  std::vector<NamedTensor> all_parameters_;
  std::vector<at::Tensor> parameters_;  ///< The trainable parameters.
  std::vector<at::Tensor> buffers_;
  std::string signature_;  ///< Lets debug mode check that all ranks reduce the same model.
  Backward backward_{parameters_};
  std::optional<ModelWatch> watch_;
  std::unique_ptr<GradientSum> sum_;

  bool accumulating_ = false;
  bool failed_ = false;
  /// True if the next `reduce` must check that all ranks still have the same weights.
  bool compare_weights_ = false;
  bool saw_unregistered_ = false;
  bool warned_of_unregistered_ = false;
  int steps_ = 0;
  /// How many of this rank's samples are behind the gradients accumulated so far.
  double window_count_ = 0;
  /// The most samples, over all ranks, that any update has had so far. Each backward pass divides
  /// by this, as a guess at the current update's total. It is the same on every rank.
  double usual_count_ = 0;
  std::int64_t windows_ = 0;
};

}  // namespace accel::detail
