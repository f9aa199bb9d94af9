#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <accel/accelerator.hpp>

#include "comm/group.hpp"
#include "process/signals.hpp"

namespace accel::detail {

/// What an Accelerator shares with the parts made from it.
struct Context {
  Context(const std::optional<contract::Identity>& identity, const AcceleratorOptions& options);

  static const std::shared_ptr<Context>& of(const Accelerator& accelerator) {
    return accelerator.context_;
  }

  /// Sums `values` over the ranks, inside a Call. The signals that they have had ride along into
  /// `requests`, so all ranks learn of one at the same step and at no extra cost.
  void sum_and_vote(std::vector<double>& values);

  StateDict random_state() const;
  void load_random_state(const StateDict& state) const;

  const int local_rank;
  const bool debug;
  const at::Device device;
  const Precision precision;
  Group group;
  std::uint64_t seed = 0;
  Requests requests;  ///< The same on every rank.
};

/// Share number `part` of `count` items in `parts` shares, as [first, second).
inline std::pair<std::int64_t, std::int64_t> share_of(std::int64_t count, std::int64_t parts,
                                                      std::int64_t part) {
  const auto start = [&](std::int64_t i) { return count / parts * i + std::min(i, count % parts); };
  return {start(part), start(part + 1)};
}

}  // namespace accel::detail
