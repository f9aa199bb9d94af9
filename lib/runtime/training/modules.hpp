// All that the runtime needs from torch::nn and torch::optim, whose headers are slow to compile.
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

StateDict state_of(const torch::optim::Optimizer& optimizer);
void load_state(torch::optim::Optimizer& optimizer, const StateDict& state, at::Device device);

/// Only its count of steps: the learning rates are in the optimizer's state.
StateDict state_of(const torch::optim::LRScheduler& scheduler);
void load_state(torch::optim::LRScheduler& scheduler, const StateDict& state);

/// Adds `part` to `whole`, with "`name`/" before each key; `unnest` gets it back.
void nest(StateDict& whole, const std::string& name, const StateDict& part);
StateDict unnest(const StateDict& whole, const std::string& name);

}  // namespace accel::detail
