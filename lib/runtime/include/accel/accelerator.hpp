// The Accelerator, which connects a process to the other ranks and gives it its device.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <c10/util/StringUtil.h>

#include <accel/loader.hpp>
#include <accel/precision.hpp>
#include <accel/trainer.hpp>

namespace accel {

/// Settings for an Accelerator. `cpu`, `precision` and `debug`, if left unset, follow the flags of
/// `accel launch`: --cpu, --mixed_precision and --debug.
struct AcceleratorOptions {
  bool cpu = false;  ///< Stay on the CPU even if there is a GPU.
  std::optional<Precision> precision;
  /// Before every collective, check that all ranks are about to call the same one. See
  /// docs/reference/cpp-runtime.md.
  bool debug = false;
  /// The time limit for joining the other ranks, and for each collective.
  std::chrono::milliseconds timeout = std::chrono::minutes(30);
};

enum class Reduction { sum, mean, min, max };

/// Makes the rank's device current and joins the other ranks. Without a launcher, the world size is
/// 1. Create the Accelerator before any tensor. Copies share the same state.
class ACCEL_API Accelerator {
 public:
  explicit Accelerator(const AcceleratorOptions& options = {});

  int rank() const;
  int world_size() const;
  int local_rank() const;
  bool is_main() const { return rank() == 0; }
  bool is_local_main() const { return local_rank() == 0; }
  at::Device device() const;
  Precision precision() const;
  /// Returns the backend for tensors on the device: "nccl", "gloo", "gloo+shm" or "none".
  std::string backend() const;

  // Training

  /// Moves the model to the device and gives it rank 0's weights. Every rank must call this.
  Trainer prepare(const ModuleRef& model, torch::optim::Optimizer& optimizer,
                  const TrainerOptions& options = {}) const {
    return {*this, model, optimizer, options};
  }
  /// Returns a Loader that divides the rows of `tensors` between the ranks.
  Loader shard(std::vector<at::Tensor> tensors, const LoaderOptions& options) const {
    return {*this, make_source(std::move(tensors)), options};
  }
  /// Returns a Loader that divides a torch::data dataset between the ranks.
  template <typename Dataset>
    requires requires { typename Dataset::BatchType; }
  Loader shard(Dataset dataset, const LoaderOptions& options) const {
    return {*this, make_source(std::move(dataset)), options};
  }

  // Collectives. Every rank must make the same calls in the same order, from one thread. A tensor
  // may be on the rank's device or on the CPU, and the result is on the same device.

  void barrier() const;
  /// Overwrites `tensor` with the values that rank `root` has.
  void broadcast(const at::Tensor& tensor, int root = 0) const;
  /// Overwrites `tensor` with the reduction over all ranks.
  void all_reduce(const at::Tensor& tensor, Reduction reduction = Reduction::sum) const;
  /// Returns the reduction over all ranks as a new tensor.
  at::Tensor reduce(const at::Tensor& tensor, Reduction reduction = Reduction::sum) const;
  /// Returns all ranks' tensors, concatenated along the first dimension, whose length may differ.
  at::Tensor gather(const at::Tensor& tensor) const;
  /// Returns each rank's tensor, in rank order. The shapes may differ.
  std::vector<at::Tensor> gather_list(const at::Tensor& tensor) const;
  std::vector<std::string> gather(std::string_view text) const;
  /// Gathers `values`, which has one row for each row of `batch`, from all ranks. The result is in
  /// the loader's order, and leaves out the filler batches of ranks that ran out of samples.
  at::Tensor gather_for_metrics(const at::Tensor& values, const Batch& batch) const;
  /// Gives every rank the random state of rank 0, on the CPU and on the device.
  void sync_random_state() const;
  /// Runs `action` on rank 0 first and then on the other ranks, as for a download that is cached.
  void main_process_first(const std::function<void()>& action) const;
  /// Like main_process_first, but local rank 0 of each machine goes first.
  void local_main_process_first(const std::function<void()>& action) const;

  // Helpers that need no other rank

  /// Seeds LibTorch, and the loaders created from now on. With `per_rank`, each rank draws
  /// different random numbers, as dropout needs, while the loaders still agree on the order of the
  /// data.
  void set_seed(std::uint64_t seed, bool per_rank = false) const;

  /// Tells `accel launch --hang_timeout` that this rank is not hung. Call it during long work that
  /// has no training step or collective.
  void heartbeat() const;

  /// Returns this rank's range [first, second) of `count` items. Sizes differ by at most one.
  std::pair<std::int64_t, std::int64_t> split_between_processes(std::int64_t count) const;
  at::Tensor split_between_processes(const at::Tensor& rows) const;
  template <typename Item>
  std::vector<Item> split_between_processes(const std::vector<Item>& items) const {
    const auto [first, last] = split_between_processes(std::ssize(items));
    return {items.begin() + first, items.begin() + last};
  }

  /// Writes a line to stdout, on rank 0 only.
  template <typename... Parts>
  void print(const Parts&... parts) const {
    if (is_main()) print_line(c10::str(parts...));
  }
  /// Writes a line to stderr, with the rank in front.
  template <typename... Parts>
  void log(const Parts&... parts) const {
    log_line(c10::str(parts...));
  }

 private:
  friend struct detail::Context;

  static void print_line(const std::string& line);
  void log_line(const std::string& line) const;

  std::shared_ptr<detail::Context> context_;
};

}  // namespace accel
