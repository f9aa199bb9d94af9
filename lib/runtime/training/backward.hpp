// Runs backward passes that change the gradients of one model only.
#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

namespace accel::detail {

/// Gives one model the same gradients as LibTorch's backward(), but leaves unchanged the gradients
/// of any other model that has a Trainer or a DataParallel, such as the other half of a GAN.
class Backward {
 public:
  /// `parameters` are the model's trainable parameters. The list must outlive this object, and may
  /// change between passes.
  explicit Backward(const std::vector<at::Tensor>& parameters);
  Backward(const Backward&) = delete;
  Backward& operator=(const Backward&) = delete;
  ~Backward();

  /// Adds `weight` times the gradient of `loss` to the parameters' gradients. Returns true if the
  /// loss also depends on a tensor that requires a gradient, but is not a parameter of any model
  /// that has a Trainer or a DataParallel.
  bool run(const at::Tensor& loss, double weight) const;

 private:
  std::vector<at::Tensor> others_parameters() const;

  const std::vector<at::Tensor>& parameters_;
};

}  // namespace accel::detail
