// The per-process state that an Accelerator shares with its trainers, loaders and checkpoints.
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

/// The rank's device, precision, process group and seed.
struct Context {
  Context(const std::optional<contract::Identity>& identity, const AcceleratorOptions& options);

  static const std::shared_ptr<Context>& of(const Accelerator& accelerator) {
    return accelerator.context_;
  }

  /// Sums `values` over the ranks; call it within a Group::Call. The same all-reduce tells whether
  /// any rank has received SIGUSR1, SIGINT or SIGTERM, and records that in `requests`. So all ranks
  /// learn of a signal at the same step, at no extra cost.
  void sum_and_vote(std::vector<double>& values);

  StateDict random_state() const;
  void load_random_state(const StateDict& state) const;

  const int local_rank;
  const bool debug;
  const at::Device device;
  const Precision precision;
  Group group;
  std::uint64_t seed = 0;
  /// Whether a signal to any rank has asked to save a checkpoint or to stop. Set by `sum_and_vote`,
  /// and the same on every rank.
  Requests requests;
};

/// Divides `count` items evenly into `parts` ranges, and returns range `part` as [first, second).
inline std::pair<std::int64_t, std::int64_t> share_of(std::int64_t count, std::int64_t parts,
                                                      std::int64_t part) {
  const auto start = [&](std::int64_t i) { return count / parts * i + std::min(i, count % parts); };
  return {start(part), start(part + 1)};
}

}  // namespace accel::detail
