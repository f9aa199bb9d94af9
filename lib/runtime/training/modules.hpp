// What the runtime needs from torch::nn, and from state as named tensors.
#pragma once

#include <string>
#include <vector>

#include <accel/state.hpp>

namespace accel::detail {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

// In the model's order, and a shared one only once.
std::vector<NamedTensor> parameters_of(const ModuleRef& model);
std::vector<NamedTensor> buffers_of(const ModuleRef& model);

void move_to(const ModuleRef& model, at::Device device);

/// Compares names and shapes only, and throws as load_state_dict does.
LoadReport check_fit(const StateDict& own, const StateDict& saved, bool strict);

/// Whether no element is NaN or infinite.
bool all_finite(const std::vector<at::Tensor>& tensors);
/// Whether its parameters are finite, and its buffers, where a mask may be infinite, have no NaN.
bool is_finite(const ModuleRef& model);

/// Adds `part` to `whole`, with "`name`/" before each key; `unnest` gets it back.
void nest(StateDict& whole, const std::string& name, const StateDict& part);
StateDict unnest(const StateDict& whole, const std::string& name);

}  // namespace accel::detail
