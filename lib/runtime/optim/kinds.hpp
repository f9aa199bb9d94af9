// The insides of LibTorch's optimizers, which differ only in their fields.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include <torch/optim/optimizer.h>

namespace accel::detail {

using Field = std::variant<at::Tensor*, double*, std::int64_t*, bool*>;
/// Under Python's names.
using Fields = std::map<std::string, Field>;

/// An optimizer that updates each element on its own, from tensors shaped like the parameter.
struct OptimizerKind {
  std::string_view name;
  std::unique_ptr<torch::optim::OptimizerParamState> (*make_state)();
  Fields (*state_fields)(torch::optim::OptimizerParamState&);
  Fields (*option_fields)(torch::optim::OptimizerOptions&);
};

/// Null for LBFGS, and for the program's own optimizers and subclasses.
const OptimizerKind* kind_of(const torch::optim::Optimizer& optimizer);

/// The tensors of the parameter's state; none before its first update.
std::vector<at::Tensor*> state_tensors(torch::optim::Optimizer& optimizer,
                                       const at::Tensor& parameter);

}  // namespace accel::detail
