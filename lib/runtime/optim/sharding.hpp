// Shards an optimizer's state over the ranks (ZeRO-1).
#pragma once

#include <unordered_map>
#include <vector>

#include "comm/group.hpp"
#include "optim/split.hpp"

namespace accel::detail {

/// Makes the program's optimizer update only this rank's slice of each parameter, so that it holds
/// state only for that slice. The ranks then all-gather the updated slices.
class Sharding {
 public:
  /// Throws unless the optimizer is known to update each element independently, and no two of its
  /// parameters share memory.
  static void require_possible(torch::optim::Optimizer& optimizer);
  /// True if some Sharding currently shards this optimizer.
  static bool covers(const torch::optim::Optimizer& optimizer);

  Sharding(Group& group, torch::optim::Optimizer& optimizer);
  Sharding(const Sharding&) = delete;
  Sharding& operator=(const Sharding&) = delete;
  ~Sharding();

  /// Replaces the optimizer's own step(). Every rank must have the same gradients.
  void step();

  /// Returns how each of the optimizer's parameters is divided, in the optimizer's order.
  std::vector<Split> splits() const;
  /// Returns this rank's slice of a parameter, as a view.
  at::Tensor slice(const at::Tensor& parameter) const;
  /// Cuts any full-size state tensor down to this rank's slice. Adagrad's initial state and a
  /// loaded state are full-size.
  void trim() const;

 private:
  Split split_of(const at::Tensor& parameter) const;
  void update_slices(const std::vector<Split>& all);
  void exchange(const std::vector<Split>& updated);

  Group& group_;
  torch::optim::Optimizer& optimizer_;
  /// A number for each parameter, which decides the rank that gets its first slice. Numbers are
  /// given in order of first use, so that adding a parameter moves no other's slices between ranks.
  mutable std::unordered_map<const c10::TensorImpl*, std::size_t> numbers_;
};

}  // namespace accel::detail
