// Optimizers and schedulers as named tensors.
#pragma once

#include <string>
#include <vector>

#include <accel/state.hpp>

#include "optim/sharding.hpp"

namespace accel::detail {

/// Leaves each tensor in the optimizer once. LibTorch lists tied weights under each of their names,
/// and would update them as often.
void remove_repeats(torch::optim::Optimizer& optimizer);

/// Puts the state that an optimizer already has where its parameters now are.
void move_state_to_parameters(torch::optim::Optimizer& optimizer);

/// An optimizer's state as "kind", "groups/N/OPTION" and "state/PARAMETER/FIELD". One that is not
/// of a known kind, like every one in format 1, is the bytes of LibTorch's "archive".
class OptimizerState {
 public:
  /// Without a model, the parameters are numbered, as in Python.
  explicit OptimizerState(torch::optim::Optimizer& optimizer, const ModuleRef* model = nullptr,
                          const Sharding* sharding = nullptr);

  /// Not copies.
  StateDict tensors() const;
  /// Which of the keys that the state can have are slices.
  Splits splits() const;
  /// Memory for the large tensors of a saved state, which `shapes` describes.
  StateDict targets(const StateDict& shapes) const;
  /// Keeps the tensors that it is given.
  void load(const StateDict& state) const;

 private:
  void require_fit(const StateDict& state) const;

  torch::optim::Optimizer& optimizer_;
  const Sharding* sharding_;
  std::vector<std::pair<std::string, at::Tensor>> parameters_;  ///< After "state/PARAMETER/".
};

/// Only its count of steps: the learning rates are in the optimizer's state.
StateDict state_of(const torch::optim::LRScheduler& scheduler);
void load_state(torch::optim::LRScheduler& scheduler, const StateDict& state);

}  // namespace accel::detail
