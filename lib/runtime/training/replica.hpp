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

/// One rank's copy of a model and its windows of gradients: the inside of DataParallel and Trainer.
///
/// A window's gradient is the sum of count × gradient over its losses, divided by its total count.
/// That total is known only afterwards, so each backward pass divides by `usual_count_`, and the
/// gradients need another pass only where the total turns out to be different.
class Replica {
 public:
  /// Sums over all ranks.
  struct Totals {
    double count;
    std::vector<double> extras;
  };
  /// Numbers that ride on the window's last exchange. It is called after the backward pass.
  using Extras = std::function<std::vector<double>()>;

  Replica(const Accelerator& accelerator, const ModuleRef& module,
          const DataParallelOptions& options);

  /// Throws unless the loss is one number, with a count that can be.
  static double count_of(const Loss& loss);

  /// Opens a window unless one is open.
  void open(double first_count);
  void accumulate(const Loss& loss);
  Totals reduce(const Loss& loss, const Extras& extras = {});

  /// Has all ranks discard the window at their next `meet` or `reduce`.
  void spoil() { spoiled_ = true; }
  /// Lets the ranks learn of a failure before the window ends. Returns whether all are at its end;
  /// those that are call again until then, so the ranks' numbers of steps may differ.
  bool meet(bool at_end);

  /// Those that are defined, of the parameters that are trained.
  std::vector<at::Tensor> gradients() const;
  at::Tensor gradient_norm() const;
  /// `norm` is that of the gradients.
  void clip(const at::Tensor& norm, double max_norm) const;
  void zero_grad() const;

  const ModuleRef& model() const { return model_; }
  const std::vector<at::Tensor>& parameters() const { return parameters_; }
  bool accumulating() const { return accumulating_; }
  /// The backward passes of the open window.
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
  std::vector<at::Tensor> parameters_;  ///< Those that are trained.
  std::vector<at::Tensor> buffers_;
  std::string signature_;  ///< Tells one model's reduction from another's, in debug mode.
  Backward backward_{parameters_};
  std::optional<ModelWatch> watch_;
  std::unique_ptr<GradientSum> sum_;

  bool accumulating_ = false;
  bool spoiled_ = false;
  bool doubted_ = false;  ///< The ranks' weights may differ, and are to be compared.
  bool saw_strays_ = false;
  bool warned_of_strays_ = false;
  int steps_ = 0;
  double window_count_ = 0;  ///< On this rank.
  double usual_count_ = 0;   ///< The largest total so far; the same on every rank.
  std::int64_t windows_ = 0;
};

}  // namespace accel::detail
