// Splits a dataset between the ranks.
#pragma once

#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <vector>

#include <ATen/core/Generator.h>

#include <accel/state.hpp>

namespace accel {

/// One rank's part of a global batch, on the rank's device.
struct Batch {
  at::Tensor data;                  ///< The same as tensors[0].
  at::Tensor target;                ///< The same as tensors[1], if there is one.
  std::vector<at::Tensor> tensors;  ///< All tensors that the dataset returned.
  at::Tensor indices;               ///< The samples' indices, on the CPU; empty for a Stream.
  /// The number of rows that count: all of them, or 0 if the batch is only padding. A rank gets
  /// such a filler batch when an epoch has no samples left for it, so that all ranks take the same
  /// number of steps.
  std::int64_t real = data.defined() ? data.size(0) : 0;
  bool last = false;  ///< True for the last batch of an epoch.
};

/// Returns an epoch's batches, each as a tensor of indices. The ranks take the batches in turn. A
/// sampler must return the same batches on every rank; `random` is seeded for the epoch.
using Sampler =
    std::function<std::vector<at::Tensor>(std::int64_t epoch, const at::Generator& random)>;

struct LoaderOptions {
  std::int64_t batch_size = 1;  ///< The number of samples in each rank's batch.
  bool shuffle = false;
  bool drop_last = false;             ///< Leave out an epoch's last global batch if it is short.
  std::optional<std::uint64_t> seed;  ///< By default, the seed given to Accelerator::set_seed.
  int prefetch = 2;                   ///< How many batches a background thread keeps ready.
  std::int64_t max_batches = 0;       ///< Ends each epoch after this many batches; 0 sets no limit.
  bool shard = true;  ///< If false, this rank gets all the data and needs no other rank.
  /// If set, this function chooses each batch's samples, instead of batch_size and shuffle.
  /// Source::fetch may then return fewer rows than indices, as when it packs several into a row.
  Sampler sampler;
};

/// Any data that can be read by index.
struct Source {
  std::int64_t size = 0;
  /// Returns the samples at `indices`, as tensors with one row for each index. Use `random` for
  /// augmentation: it is seeded for this batch alone, so a resumed run draws the same numbers.
  std::function<std::vector<at::Tensor>(const at::Tensor& indices, const at::Generator& random)>
      fetch;
};

/// Data that can only be read in order, and whose length need not be known or the same on each
/// rank.
struct Stream {
  /// Returns the tensors of this rank's next batch, or no tensors at the end of the epoch.
  using Reader = std::function<std::vector<at::Tensor>()>;
  /// Opens this rank's own part of an epoch. A resumed run reads the part again up to the saved
  /// position, so the batches must be the same each time. `random` is seeded for the epoch and the
  /// rank.
  std::function<Reader(std::int64_t epoch, const at::Generator& random)> open;
};

/// Gives each sample to one rank, once in each epoch, in an order that depends only on the seed and
/// the epoch. Copies share the same state.
class ACCEL_API Loader {
 public:
  class Epoch;

  Loader(const Accelerator& accelerator, Source source, const LoaderOptions& options);
  /// Creates a Loader over a Stream. A rank whose stream has ended gets filler batches, with `real`
  /// = 0, until all ranks' streams have ended, so fetching each batch is a collective.
  Loader(const Accelerator& accelerator, Stream stream, const LoaderOptions& options = {});

  /// Returns the batches of epoch `number`, without those that were trained on before a resume.
  Epoch epoch(std::int64_t number);
  /// Returns the batches of the next epoch.
  Epoch epoch();
  /// Returns the number of the first epoch that has not been run to its end.
  std::int64_t current_epoch() const;
  /// Returns the number of batches in an epoch, which is the same on every rank. Throws for a
  /// Stream.
  std::int64_t size() const;

  StateDict state() const;
  void load_state(const StateDict& state);

 private:
  friend class Checkpoints;
  struct Impl;
  class Pass;

  /// Calls `action` after each iteration of a loop over an epoch, if the loader is sharded.
  void between_batches(std::function<void()> action);

  std::shared_ptr<Impl> impl_;
};

/// One pass over the data, for a range-based for loop.
class ACCEL_API Loader::Epoch {
 public:
  struct Iterator {
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    Batch& operator*() const { return epoch->current(); }
    Iterator& operator++() { return epoch->advance(), *this; }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t) const { return !epoch->batch_; }

    Epoch* epoch;
  };

  Iterator begin() { return {this}; }
  std::default_sentinel_t end() const { return {}; }

 private:
  friend class Loader;
  explicit Epoch(std::shared_ptr<Pass> pass);
  Batch& current();
  void advance();

  std::shared_ptr<Pass> pass_;
  std::optional<Batch> batch_;
};

/// Returns a Source over tensors whose first dimension indexes the samples.
ACCEL_API Source make_source(std::vector<at::Tensor> tensors);

namespace detail {

ACCEL_API std::vector<at::Tensor> stack_rows(const std::vector<std::vector<at::Tensor>>& rows);

template <typename Example>
std::vector<at::Tensor> tensors_of(const Example& example) {
  if constexpr (requires { example.target; }) {
    return {example.data, example.target};
  } else if constexpr (std::convertible_to<Example, at::Tensor>) {
    return {example};
  } else {
    return {example.data};
  }
}

}  // namespace detail

/// Returns a Source over a torch::data dataset of tensors, with or without the Stack transform.
template <typename Dataset>
  requires requires { typename Dataset::BatchType; }
Source make_source(Dataset dataset) {
  static_assert(!Dataset::is_stateful, "only a dataset that is read by index can be sharded");
  const auto shared = std::make_shared<Dataset>(std::move(dataset));
  TORCH_CHECK(shared->size().has_value(), "a dataset must know its size to be sharded");
  const auto fetch = [shared](const at::Tensor& indices, const at::Generator&) {
    const auto* first = indices.const_data_ptr<std::int64_t>();
    const auto batch = shared->get_batch(std::vector<std::size_t>(first, first + indices.numel()));
    if constexpr (std::ranges::range<decltype(batch)>) {
      std::vector<std::vector<at::Tensor>> rows;
      rows.reserve(batch.size());
      for (const auto& example : batch) rows.push_back(detail::tensors_of(example));
      return detail::stack_rows(rows);
    } else {
      return detail::tensors_of(batch);
    }
  };
  return {static_cast<std::int64_t>(*shared->size()), fetch};
}

}  // namespace accel
