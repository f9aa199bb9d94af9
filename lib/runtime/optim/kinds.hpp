// Gives uniform access to the state and options of LibTorch's built-in optimizers.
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
/// Pointers to the fields of an optimizer's per-parameter state or of its options, under the names
/// that Python uses, such as "exp_avg" and "lr".
using Fields = std::map<std::string, Field>;

/// Describes an optimizer that updates each element independently, and whose state tensors have the
/// shape of their parameter.
struct OptimizerKind {
  std::string_view name;
  std::unique_ptr<torch::optim::OptimizerParamState> (*make_state)();
  Fields (*state_fields)(torch::optim::OptimizerParamState&);
  Fields (*option_fields)(torch::optim::OptimizerOptions&);
};

/// Returns the description of LibTorch's SGD, Adam, AdamW, Adagrad or RMSprop. Returns null for
/// LBFGS, and for the program's own optimizers and subclasses.
const OptimizerKind* kind_of(const torch::optim::Optimizer& optimizer);

/// Returns the optimizer's state tensors for `parameter`. There are none before its first update.
std::vector<at::Tensor*> state_tensors(torch::optim::Optimizer& optimizer,
                                       const at::Tensor& parameter);

}  // namespace accel::detail
