// Computes which elements of a parameter belong to each rank when the optimizer is sharded.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include <ATen/core/Tensor.h>

#include "context.hpp"

namespace accel::detail {

/// Divides one parameter, and any tensor of the same shape, between the ranks. Dividing every
/// parameter, instead of assigning whole ones to ranks, keeps the shares even when some parameters
/// are frozen or very large.
class Split {
 public:
  /// `turn` picks the rank that gets the first range. It should differ between parameters, so that
  /// the small parameters do not all go to rank 0.
  Split(at::Tensor parameter, int ranks, std::size_t turn)
      : parameter_(std::move(parameter)), ranks_(ranks), turn_(turn % ranks) {}

  const at::Tensor& parameter() const { return parameter_; }

  /// Returns the rank's elements [first, second), in row-major order. The range may be empty.
  std::pair<std::int64_t, std::int64_t> range(int rank) const {
    const std::int64_t size = parameter_.numel();
    const auto [first, last] = share_of((size + unit() - 1) / unit(), ranks_, place(rank));
    return {std::min(first * unit(), size), std::min(last * unit(), size)};
  }

  /// Returns the rank's elements of `whole`. For the parameter and its gradient, this is a view.
  at::Tensor slice(const at::Tensor& whole, int rank) const {
    const auto [first, last] = range(rank);
    if (is_flat()) return whole.detach().reshape({-1}).slice(0, first, last);
    return whole.detach().slice(0, first / unit(), last / unit());
  }

  /// The parameter is cut into one slice for each rank. Returns the rank that owns slice `number`,
  /// counted from the start of the tensor.
  int owner(int number) const { return (number + turn_) % ranks_; }

 private:
  /// Slices start at multiples of this many elements, a multiple of every SIMD width. Each element
  /// then goes through the same instructions as without sharding, and is rounded alike.
  static constexpr std::int64_t kUnit = 64;

  /// A tensor that is not contiguous, such as channels-last, has no flat view and is divided by
  /// rows.
  bool is_flat() const { return parameter_.is_contiguous(); }
  std::int64_t unit() const { return is_flat() ? kUnit : parameter_.numel() / parameter_.size(0); }
  int place(int rank) const { return (rank + ranks_ - turn_) % ranks_; }

  at::Tensor parameter_;
  int ranks_;
  int turn_;
};

/// The keys of a StateDict whose tensors are sharded, and how each is divided.
using Splits = std::map<std::string, Split>;

}  // namespace accel::detail
