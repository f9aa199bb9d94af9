// Divides a Source, which is data that is read by index, into batches for the ranks.
#include <algorithm>
#include <numeric>
#include <random>
#include <span>
#include <stdexcept>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <c10/core/DeviceGuard.h>

#include "bytes.hpp"
#include "data/feed.hpp"
#include "data/prefetch.hpp"
#include "process/system.hpp"

namespace accel {
namespace detail {
namespace {

std::int64_t ceil_div(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

at::Tensor sample_order(std::int64_t size, bool shuffle, std::uint64_t seed) {
  at::Tensor order = at::empty({size}, at::kLong);
  auto* indices = order.mutable_data_ptr<std::int64_t>();
  std::iota(indices, indices + size, std::int64_t{0});
  // Shuffle by hand: std::shuffle differs between standard libraries, and a resumed run needs the
  // same order after an upgrade.
  std::mt19937_64 random(seed);
  for (std::int64_t i = size - 1; shuffle && i > 0; --i) {
    std::swap(indices[i], indices[random() % (i + 1)]);
  }
  return order;
}

std::vector<at::Tensor> run_sampler(const FeedContext& feeding, std::int64_t size,
                                    std::int64_t epoch) {
  auto batches =
      feeding.options.sampler(epoch, at::detail::createCPUGenerator(feeding.seed_for(epoch, 0)));
  for (at::Tensor& batch : batches) {
    if (!batch.defined() || batch.dim() != 1 || batch.numel() == 0 ||
        !at::isIntegralType(batch.scalar_type(), /*includeBool=*/false)) {
      throw std::invalid_argument("a sampler's batch must be a list of one or more indices, not " +
                                  (batch.defined() ? describe(batch) : "undefined"));
    }
    batch = batch.to(at::kCPU, at::kLong).contiguous();
    for (const std::int64_t index :
         std::span(batch.const_data_ptr<std::int64_t>(), batch.numel())) {
      if (index >= 0 && index < size) continue;
      throw std::invalid_argument(
          c10::str("a sampler gave index ", index, " of ", size, " samples"));
    }
  }
  return batches;
}

/// Divides the positions [start, end) of an epoch into `count` steps of `stride` positions. A
/// position is a sample, or a batch if there is a sampler.
struct Steps {
  Steps(const FeedContext& feeding, std::int64_t places, std::int64_t from)
      : stride((feeding.options.sampler ? 1 : feeding.options.batch_size) * feeding.ranks()),
        start(from),
        end(places) {
    const LoaderOptions& options = feeding.options;
    if (options.max_batches > 0 && options.max_batches <= end / stride) {
      end = options.max_batches * stride;
    }
    const std::int64_t left = std::max<std::int64_t>(end - start, 0);
    count = options.drop_last ? left / stride : ceil_div(left, stride);
  }

  std::int64_t place_of(std::int64_t step) const { return std::min(start + step * stride, end); }

  std::int64_t stride;
  std::int64_t start;
  std::int64_t end;
  std::int64_t count;
};

class SourceFeed final : public Feed {
 public:
  SourceFeed(FeedContext& feeding, const Source& source, std::int64_t epoch, std::int64_t start)
      : feeding_(feeding),
        source_(source),
        epoch_(epoch),
        sampled_(sampled() ? run_sampler(feeding, source.size, epoch) : std::vector<at::Tensor>()),
        order_(sample_order(sampled() ? 0 : source.size, feeding.options.shuffle,
                            feeding.seed_for(epoch, 0))),
        steps_(feeding, sampled() ? std::ssize(sampled_) : source.size, start) {
    if (sampled() && feeding.ranks() > 1) require_same_batches();
  }

  std::optional<Batch> next() override {
    if (given_ == steps_.count) return std::nullopt;
    Batch batch = given_ == 0 ? make_first() : prefetch_ ? prefetch_->next() : make(given_);
    ++given_;
    return batch;
  }

  std::int64_t place() const override { return steps_.place_of(given_); }

 private:
  bool sampled() const { return feeding_.options.sampler != nullptr; }

  void require_same_batches() const {
    std::size_t hash = 0;
    for (const auto& batch : sampled_)
      hash = hash * 31 + std::hash<std::string_view>()(view_of(batch));
    Group& group = feeding_.context->group;
    const Group::Call call(group, "sample_epoch");
    group.require_same(
        c10::str(sampled_.size(), " batches with the hash ", hash),
        "a sampler must give the same on every rank, so draw only from its generator");
  }

  /// Makes the epoch's first batch on this thread, and starts prefetching the rest, unless the
  /// dataset used LibTorch's global random generator. Prefetch delays such draws until the batch is
  /// needed, so a thread would gain nothing. The dataset may also seed the generator, which cannot
  /// be delayed.
  Batch make_first() {
    const int depth = feeding_.options.prefetch;
    if (depth == 0 || feeding_.fetch_is_random) return make(0);
    const auto random_state = [&] { return feeding_.context->random_state().at("cpu"); };
    const at::Tensor before = random_state();
    Batch first = make(0);
    feeding_.fetch_is_random = !before.equal(random_state());
    if (!feeding_.fetch_is_random && steps_.count > 1) {
      prefetch_.emplace([this](std::int64_t step) { return make(step); }, 1, steps_.count, depth);
    } else if (feeding_.fetch_is_random && feeding_.rank() == 0) {
      notice(
          "a dataset draws from LibTorch's global generator, so it is not prefetched; an "
          "accel::Source gets a generator of its own");
    }
    return first;
  }

  /// Returns the range [first, second) of the epoch's samples (or a sampler's batches) that this
  /// rank gets in step number `step`. The range may be empty.
  std::pair<std::int64_t, std::int64_t> share(std::int64_t step) const {
    const std::int64_t start = steps_.place_of(step);
    const std::int64_t places = steps_.place_of(step + 1) - start;
    // If too few samples are left to give every rank two, use fewer ranks, because BatchNorm
    // refuses a batch of one row.
    const std::int64_t ranks = sampled()
                                   ? places
                                   : std::max(ceil_div(places, feeding_.options.batch_size),
                                              std::min<std::int64_t>(feeding_.ranks(), places / 2));
    if (feeding_.rank() >= ranks) return {0, 0};
    const auto [first, last] = share_of(places, ranks, feeding_.rank());
    return {start + first, start + last};
  }

  Batch make(std::int64_t step) const {
    const c10::DeviceGuard on_device(feeding_.context->device);
    const auto [first, last] = share(step);
    const bool padding = first == last;
    Batch batch{.last = step + 1 == steps_.count};
    batch.indices = sampled()
                        ? sampled_[first]
                        : order_.slice(0, first, padding ? feeding_.options.batch_size : last);
    batch.tensors = source_.fetch(
        batch.indices, at::detail::createCPUGenerator(feeding_.seed_for(epoch_, first + 1)));
    feeding_.finish(batch);
    for (const auto& tensor : batch.tensors) {
      if (sampled() || (tensor.dim() > 0 && tensor.size(0) == batch.indices.numel())) continue;
      throw std::runtime_error(c10::str("the dataset was asked for ", batch.indices.numel(),
                                        " rows, and gave ", describe(tensor)));
    }
    if (padding) batch.real = 0;
    return batch;
  }

  FeedContext& feeding_;
  const Source& source_;
  const std::int64_t epoch_;
  const std::vector<at::Tensor> sampled_;
  const at::Tensor order_;
  const Steps steps_;
  std::int64_t given_ = 0;
  std::optional<Prefetch<Batch>> prefetch_;
};

}  // namespace

std::unique_ptr<Feed> feed_source(FeedContext& feeding, const Source& source, std::int64_t epoch,
                                  std::int64_t start) {
  return std::make_unique<SourceFeed>(feeding, source, epoch, start);
}

std::int64_t count_batches(const FeedContext& feeding, const Source& source, std::int64_t epoch) {
  const std::int64_t places =
      feeding.options.sampler ? std::ssize(run_sampler(feeding, source.size, epoch)) : source.size;
  return Steps(feeding, places, 0).count;
}

}  // namespace detail

Source make_source(std::vector<at::Tensor> tensors) {
  if (tensors.empty()) throw std::invalid_argument("there are no tensors to shard");
  for (const auto& tensor : tensors) {
    if (tensor.dim() > 0 && tensor.size(0) == tensors[0].size(0)) continue;
    throw std::invalid_argument(c10::str("tensors need the same number of rows to be sharded, ",
                                         "unlike ", tensors[0].sizes(), " and ", tensor.sizes()));
  }
  const std::int64_t size = tensors[0].size(0);
  return {size, [all = std::move(tensors)](const at::Tensor& indices, const at::Generator&) {
            std::vector<at::Tensor> rows;
            rows.reserve(all.size());
            for (const auto& each : all) {
              rows.push_back(each.index_select(0, indices.to(each.device())));
            }
            return rows;
          }};
}

std::vector<at::Tensor> detail::stack_rows(const std::vector<std::vector<at::Tensor>>& rows) {
  std::vector<at::Tensor> stacked;
  for (std::size_t column = 0; !rows.empty() && column < rows[0].size(); ++column) {
    std::vector<at::Tensor> values;
    values.reserve(rows.size());
    for (const auto& row : rows) values.push_back(row[column]);
    stacked.push_back(at::stack(values));
  }
  return stacked;
}

}  // namespace accel
