#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include <ATen/core/Tensor.h>

#include "context.hpp"

namespace accel::detail {

/// How the ranks divide one parameter, and every tensor of its shape. Dividing each one, rather
/// than dealing whole ones, keeps the shares even whatever is frozen and however large one is.
class Split {
 public:
  /// `turn` differs between parameters, so that the small ones do not all go to rank 0.
  Split(at::Tensor parameter, int ranks, std::size_t turn)
      : parameter_(std::move(parameter)), ranks_(ranks), turn_(turn % ranks) {}

  const at::Tensor& parameter() const { return parameter_; }

  /// The rank's elements [first, second), in row-major order. It may have none.
  std::pair<std::int64_t, std::int64_t> range(int rank) const {
    const std::int64_t size = parameter_.numel();
    const auto [first, last] = share_of((size + unit() - 1) / unit(), ranks_, place(rank));
    return {std::min(first * unit(), size), std::min(last * unit(), size)};
  }

  /// Those elements of `whole`. For the parameter and its gradient this is a view.
  at::Tensor slice(const at::Tensor& whole, int rank) const {
    const auto [first, last] = range(rank);
    if (is_flat()) return whole.detach().reshape({-1}).slice(0, first, last);
    return whole.detach().slice(0, first / unit(), last / unit());
  }

  /// The rank that has the `number`th range.
  int owner(int number) const { return (number + turn_) % ranks_; }

 private:
  /// A multiple of every vector width, so that each element meets the same instructions as unsplit.
  static constexpr std::int64_t kUnit = 64;

  /// Other layouts, such as channels-last, have no flat view and are divided by rows.
  bool is_flat() const { return parameter_.is_contiguous(); }
  std::int64_t unit() const { return is_flat() ? kUnit : parameter_.numel() / parameter_.size(0); }
  int place(int rank) const { return (rank + ranks_ - turn_) % ranks_; }

  at::Tensor parameter_;
  int ranks_;
  int turn_;
};

/// The keys of a StateDict of which each rank holds only its slice.
using Splits = std::map<std::string, Split>;

}  // namespace accel::detail
