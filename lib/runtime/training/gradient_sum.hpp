#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "comm/group.hpp"
#include "training/modules.hpp"

namespace accel::detail {

/// Sums the parameters' gradients over the ranks, in buckets that are also the gradients' only
/// memory. A bucket leaves as soon as it is full, while the backward pass goes on.
///
/// c10d::Reducer cannot serve here: it takes one gradient for each parameter, where recomputed
/// layers may give several, and cannot end a pass that has thrown.
class GradientSum {
 public:
  GradientSum(Group& group, const std::vector<NamedTensor>& parameters, std::int64_t bucket_bytes);

  /// Runs a backward pass, which may reach any of the parameters, any number of times.
  void collect(const std::function<void()>& backward, bool ends_window);

  /// Ends the exchange, however far the last pass came. Returns numbers to sum over the ranks.
  std::vector<double> finish();
  /// Takes those sums. Each parameter then has the gradients' sum, or none if no rank had one.
  void settle(std::span<const double> sums);

 private:
  class Hook;

  struct Slot {
    std::string name;
    at::Tensor parameter;
    at::Tensor gradient;  ///< Part of its bucket.
    std::size_t bucket = 0;
    bool arrived = false;
    bool used = false;
  };

  struct Bucket {
    std::size_t first = 0;  ///< Its slots are [first, last).
    std::size_t last = 0;
    at::Tensor values;
    c10::intrusive_ptr<c10d::Work> work;
    std::size_t arrived = 0;
  };

  void add_bucket(std::size_t first, std::size_t last);
  void on_gradient(Slot& slot, bool ends_window);
  void send_next();

  Group& group_;
  std::vector<Slot> slots_;  ///< The last layers first, as their gradients come.
  std::vector<Bucket> buckets_;
  std::size_t sent_ = 0;  ///< All ranks send the buckets in the same order.
  std::mutex mutex_;
};

}  // namespace accel::detail
