#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

namespace accel::detail {

/// Backward passes that give one model the gradients of plain LibTorch, and leave others alone.
class Backward {
 public:
  /// `parameters` are those that are trained. The list must outlive this, and may change.
  explicit Backward(const std::vector<at::Tensor>& parameters);
  Backward(const Backward&) = delete;
  Backward& operator=(const Backward&) = delete;
  ~Backward();

  /// Adds `weight` times the gradient of `loss`. Returns whether the loss also depends on a tensor
  /// that wants a gradient and is no prepared model's parameter.
  bool run(const at::Tensor& loss, double weight) const;

 private:
  std::vector<at::Tensor> others_parameters() const;

  const std::vector<at::Tensor>& parameters_;
};

}  // namespace accel::detail
