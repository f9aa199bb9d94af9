#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "comm/group.hpp"
#include "training/modules.hpp"

namespace accel::detail {

/// Sums the parameters' gradients over the ranks with c10d::Reducer, while the backward pass runs.
class GradientSum {
 public:
  GradientSum(const Group& group, std::vector<NamedTensor> parameters, std::int64_t bucket_bytes);
  ~GradientSum();

  /// Runs `backward`, which may reach any of the parameters or none, and leaves each of them with
  /// the sum. Returns 1 for each that had a gradient on this rank, and 0 for the others.
  std::vector<double> run(const std::function<void()>& backward);

 private:
  class Reducer;

  std::vector<NamedTensor> parameters_;
  std::vector<char> reached_;
  std::vector<unsigned> hooks_;
  std::unique_ptr<Reducer> reducer_;
};

}  // namespace accel::detail
