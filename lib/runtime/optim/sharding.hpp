#pragma once

#include <unordered_map>
#include <vector>

#include "comm/group.hpp"
#include "optim/split.hpp"

namespace accel::detail {

/// ZeRO-1. The program's own optimizer updates this rank's slice of each parameter, and so holds
/// state only for that. The ranks then exchange the slices.
class Sharding {
 public:
  /// Throws for an optimizer whose update of an element depends on others.
  static void require_possible(torch::optim::Optimizer& optimizer);
  static bool covers(const torch::optim::Optimizer& optimizer);

  Sharding(Group& group, torch::optim::Optimizer& optimizer);
  Sharding(const Sharding&) = delete;
  Sharding& operator=(const Sharding&) = delete;
  ~Sharding();

  /// In place of the optimizer's own step. Every rank must have the same gradients.
  void step();

  /// One for each of the optimizer's parameters, in their order.
  std::vector<Split> splits() const;
  /// This rank's slice of a parameter.
  at::Tensor slice(const at::Tensor& parameter) const;
  /// Cuts down to this rank's slice any state that is whole: Adagrad's first, or one that was
  /// loaded.
  void trim() const;

 private:
  Split split_of(const at::Tensor& parameter) const;
  void update_slices(const std::vector<Split>& all);
  void exchange(const std::vector<Split>& updated);

  Group& group_;
  torch::optim::Optimizer& optimizer_;
  /// Parameters are numbered as they appear, so that adding one moves no other's slices.
  mutable std::unordered_map<const c10::TensorImpl*, std::size_t> numbers_;
};

}  // namespace accel::detail
