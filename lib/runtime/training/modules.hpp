// Helpers for the tensors of a torch::nn::Module and for state dicts.
#pragma once

#include <string>
#include <vector>

#include <accel/state.hpp>

namespace accel::detail {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

// These return the tensors in the model's order. A tied tensor is listed only once.
std::vector<NamedTensor> parameters_of(const ModuleRef& model);
std::vector<NamedTensor> buffers_of(const ModuleRef& model);

void move_to(const ModuleRef& model, at::Device device);

/// Compares the names and shapes of two state dicts. Throws for a mismatch as load_state_dict does.
LoadReport check_fit(const StateDict& own, const StateDict& saved, bool strict);

/// True if no element is NaN or infinite.
bool all_finite(const std::vector<at::Tensor>& tensors);
/// True if the parameters are finite and the buffers have no NaN. A buffer, such as an attention
/// mask, may hold infinities.
bool is_finite(const ModuleRef& model);

/// Adds the tensors of `part` to `whole`, with the prefix "`name`/" on each key.
void nest(StateDict& whole, const std::string& name, const StateDict& part);
/// Returns the tensors that `nest` added under `name`, without the prefix.
StateDict unnest(const StateDict& whole, const std::string& name);

}  // namespace accel::detail
