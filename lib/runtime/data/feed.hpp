// The ways in which an epoch's batches reach a rank.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <accel/loader.hpp>

#include "context.hpp"

namespace accel::detail {

/// What all epochs of a loader have in common.
struct Feeding {
  int rank() const { return options.shard ? context->group.rank() : 0; }
  int ranks() const { return options.shard ? context->group.size() : 1; }
  /// A seed for one place of one epoch, the same with every standard library.
  std::uint64_t seed_for(std::int64_t epoch, std::int64_t place) const;
  /// Checks the tensors of a batch, and makes them quick to copy to the device.
  void finish(Batch& batch) const;

  std::shared_ptr<Context> context;
  LoaderOptions options;
  std::uint64_t seed;
  bool fetch_is_random = false;  ///< It uses LibTorch's global generator from its first batch on.
};

/// One rank's batches of one epoch, from some place on.
class Feed {
 public:
  virtual ~Feed() = default;

  virtual std::optional<Batch> next() = 0;
  /// How far the ranks together have come: in samples, a sampler's batches, or a stream's steps.
  virtual std::int64_t place() const = 0;
};

std::unique_ptr<Feed> feed_source(Feeding& feeding, const Source& source, std::int64_t epoch,
                                  std::int64_t start);
std::int64_t count_batches(const Feeding& feeding, const Source& source, std::int64_t epoch);

std::unique_ptr<Feed> feed_stream(const Feeding& feeding, const Stream& stream, std::int64_t epoch,
                                  std::int64_t start);

}  // namespace accel::detail
