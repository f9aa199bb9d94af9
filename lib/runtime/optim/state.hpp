// Converts the state of optimizers and schedulers to and from named tensors.
#pragma once

#include <string>
#include <vector>

#include <accel/state.hpp>

#include "optim/sharding.hpp"

namespace accel::detail {

/// Removes repeated parameters from the optimizer. LibTorch lists tied weights once for each of
/// their names, and would update them that many times.
void remove_repeats(torch::optim::Optimizer& optimizer);

/// Converts the optimizer's existing state to the current device and type of its parameters.
void move_state_to_parameters(torch::optim::Optimizer& optimizer);

/// Presents an optimizer's state as tensors under the keys "kind", "groups/N/OPTION" and
/// "state/PARAMETER/FIELD". An optimizer that `kind_of` does not know has the single key "archive",
/// which holds LibTorch's serialization. Old checkpoints (format 1) store every optimizer that way.
class OptimizerState {
 public:
  /// The keys use the parameters' names in `model`. Without a model they use numbers, as in Python.
  explicit OptimizerState(torch::optim::Optimizer& optimizer, const ModuleRef* model = nullptr,
                          const Sharding* sharding = nullptr);

  /// Returns the optimizer's state and options. The state tensors are its own, not copies.
  StateDict tensors() const;
  /// Returns how each state tensor is divided between the ranks, by its key, including tensors that
  /// the optimizer has not created yet. The result is empty if the optimizer is not sharded.
  Splits splits() const;
  /// Given the `shapes` in a checkpoint, returns the tensors into which to read the per-parameter
  /// state, such as exp_avg. The optimizer's existing tensors are reused where they fit.
  StateDict targets(const StateDict& shapes) const;
  /// Uses the given tensors as the new state, without copying them.
  void load(const StateDict& state) const;

 private:
  void require_fit(const StateDict& state) const;

  torch::optim::Optimizer& optimizer_;
  const Sharding* sharding_;
  /// Each parameter, with the prefix of its keys, "state/PARAMETER/".
  std::vector<std::pair<std::string, at::Tensor>> parameters_;
};

/// Returns the scheduler's step count. The learning rates are part of the optimizer's state.
StateDict state_of(const torch::optim::LRScheduler& scheduler);
void load_state(torch::optim::LRScheduler& scheduler, const StateDict& state);

}  // namespace accel::detail
