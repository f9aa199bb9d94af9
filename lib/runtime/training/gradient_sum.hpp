// All-reduces a model's gradients in buckets, overlapped with the backward pass.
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

/// Sums the parameters' gradients over the ranks. The gradients are views into the buckets, so they
/// need no second copy. A bucket's all-reduce starts as soon as all its gradients are ready.
///
/// c10d::Reducer does not fit here. It expects one gradient for each parameter, while recomputed
/// layers may produce several, and it cannot finish a pass that has thrown.
class GradientSum {
 public:
  GradientSum(Group& group, const std::vector<NamedTensor>& parameters, std::int64_t bucket_bytes);

  /// Runs `backward`, which may add to any parameter's gradient any number of times. The buckets'
  /// all-reduces start only if `ends_window` is true, which marks the last pass before an update.
  void collect(const std::function<void()>& backward, bool ends_window);

  /// Starts the remaining buckets' all-reduces and waits for all, even if the backward pass threw.
  /// Returns two flags for each parameter, which the caller must sum over the ranks for `settle`:
  /// whether it had a gradient when its bucket's all-reduce started, and whether one came later.
  std::vector<double> finish();
  /// Takes the sums of the flags from `finish`, and reduces any late gradients. Afterwards each
  /// parameter has the sum of all ranks' gradients, or no gradient if no rank had one.
  void settle(std::span<const double> sums);

 private:
  class Hook;

  struct Slot {
    std::string name;
    at::Tensor parameter;
    at::Tensor gradient;  ///< A view into the bucket's memory.
    std::size_t bucket = 0;
    bool arrived = false;
    bool used = false;
  };

  struct Bucket {
    std::size_t first = 0;  ///< The bucket holds the slots [first, last).
    std::size_t last = 0;
    at::Tensor values;
    c10::intrusive_ptr<c10d::Work> work;
    std::size_t arrived = 0;
  };

  void add_bucket(std::size_t first, std::size_t last);
  void on_gradient(Slot& slot, bool ends_window);
  void send_next();

  Group& group_;
  std::vector<Slot> slots_;  ///< Last layer first, the order in which gradients arrive.
  std::vector<Bucket> buckets_;
  /// How many buckets' all-reduces have started. All ranks start them in the same order.
  std::size_t sent_ = 0;
  std::mutex mutex_;
};

}  // namespace accel::detail
