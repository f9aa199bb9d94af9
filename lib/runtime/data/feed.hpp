// The interface through which a Loader gets an epoch's batches from a Source or a Stream.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <accel/loader.hpp>

#include "context.hpp"

namespace accel::detail {

/// The settings and state that all epochs of one Loader share.
struct FeedContext {
  int rank() const { return options.shard ? context->group.rank() : 0; }
  int ranks() const { return options.shard ? context->group.size() : 1; }
  /// Derives a random seed from the loader's seed, the epoch and a position in the epoch. The
  /// result is the same with every C++ standard library.
  std::uint64_t seed_for(std::int64_t epoch, std::int64_t place) const;
  /// Throws if the dataset gave no usable tensors. Sets `batch.real` to their number of rows, and
  /// pins them if they will be copied to a GPU.
  void finish(Batch& batch) const;

  std::shared_ptr<Context> context;
  LoaderOptions options;
  std::uint64_t seed;
  /// True if the dataset's first batch drew from LibTorch's global generator.
  bool fetch_is_random = false;
};

/// Produces one rank's batches of one epoch, from a given position on.
class Feed {
 public:
  virtual ~Feed() = default;

  virtual std::optional<Batch> next() = 0;
  /// Returns how far all ranks together have come in the epoch. The unit is samples, or batches if
  /// there is a sampler, or steps for a Stream.
  virtual std::int64_t place() const = 0;
};

std::unique_ptr<Feed> feed_source(FeedContext& feeding, const Source& source, std::int64_t epoch,
                                  std::int64_t start);
std::int64_t count_batches(const FeedContext& feeding, const Source& source, std::int64_t epoch);

std::unique_ptr<Feed> feed_stream(const FeedContext& feeding, const Stream& stream,
                                  std::int64_t epoch, std::int64_t start);

}  // namespace accel::detail
