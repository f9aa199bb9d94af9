// Supplies a Loader with batches from an accel::Stream, of which each rank reads its own part.
#include <algorithm>
#include <limits>
#include <stdexcept>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/DeviceGuard.h>

#include "checkpoint/safetensors.hpp"
#include "data/feed.hpp"
#include "data/prefetch.hpp"
#include "process/heartbeat.hpp"

namespace accel::detail {
namespace {

/// Reads one batch ahead, to know which batch is the last. At each step the ranks agree on whether
/// any rank has more. A rank that has run out repeats its last batch as padding.
class StreamFeed final : public Feed {
 public:
  StreamFeed(const FeedContext& feeding, const Stream& stream, std::int64_t epoch,
             std::int64_t start)
      : feeding_(feeding),
        reader_(stream.open(
            epoch, at::detail::createCPUGenerator(feeding.seed_for(epoch, feeding.rank() + 1)))) {
    if (!reader_) throw std::invalid_argument("a Stream's open() gave no reader");
    ahead_ = read();
    if (feeding.ranks() > 1) share_padding();
    while (given_ < start && ahead_) {
      padding_ = *std::exchange(ahead_, read());
      ++given_;
      post_progress();
    }
    given_ = start;
    if (const int depth = feeding.options.prefetch; depth > 0 && ahead_) {
      prefetch_.emplace([this](std::int64_t) { return read(); }, 0,
                        std::numeric_limits<std::int64_t>::max(), depth);
    }
    more_ = anyone_has_more();
  }

  std::optional<Batch> next() override {
    if (!more_) return std::nullopt;
    if (ahead_) {
      padding_ = *std::exchange(ahead_, prefetch_ ? prefetch_->next() : read());
    } else {
      padding_.real = 0;
    }
    ++given_;
    more_ = anyone_has_more();
    padding_.last = !more_;
    return padding_;
  }

  std::int64_t place() const override { return given_; }

 private:
  Group& group() const { return feeding_.context->group; }

  std::optional<Batch> read() {
    if (!reader_) return std::nullopt;
    const c10::DeviceGuard on_device(feeding_.context->device);
    const std::int64_t limit = feeding_.options.max_batches;
    Batch batch{.indices = at::empty({0}, at::kLong)};
    if (limit == 0 || read_++ < limit) batch.tensors = reader_();
    if (batch.tensors.empty()) {
      reader_ = nullptr;
      return std::nullopt;
    }
    feeding_.finish(batch);
    return batch;
  }

  bool anyone_has_more() const {
    std::int64_t more = ahead_.has_value();
    if (feeding_.ranks() == 1) return more;
    const Group::Call call(group(), "next_batch");
    group().all_reduce(at::from_blob(&more, {1}, at::kLong), Reduction::sum);
    return more > 0;
  }

  /// A rank whose stream has run out repeats its last batch as filler, but a rank whose stream is
  /// empty has none. If there is such a rank, this broadcasts another rank's first batch for it to
  /// use.
  void share_padding() {
    const Group::Call call(group(), "open_stream");
    const auto answers = group().gather(ahead_ ? "has" : "");
    const auto lender = std::ranges::find(answers, "has") - answers.begin();
    if (lender == group().size() || std::ranges::count(answers, "") == 0) return;

    StateDict lent;
    for (std::size_t i = 0; group().rank() == lender && i < ahead_->tensors.size(); ++i) {
      lent[std::to_string(i)] = ahead_->tensors[i].cpu();
    }
    const Header header = Header::parse(group().gather(Header::of(lent).text())[lender]);
    for (std::size_t i = 0; i < header.entries.size(); ++i) {
      const at::Tensor shape = header.shapes().at(std::to_string(i));
      at::Tensor& tensor = lent[std::to_string(i)];
      if (!tensor.defined()) tensor = at::empty_like(shape, at::kCPU);
      group().broadcast(tensor, lender);
      padding_.tensors.push_back(tensor);
    }
    padding_.indices = at::empty({0}, at::kLong);
  }

  const FeedContext& feeding_;
  Stream::Reader reader_;
  std::int64_t read_ = 0;
  std::int64_t given_ = 0;
  std::optional<Batch> ahead_;
  Batch padding_;
  bool more_ = false;
  std::optional<Prefetch<std::optional<Batch>>> prefetch_;
};

}  // namespace

std::unique_ptr<Feed> feed_stream(const FeedContext& feeding, const Stream& stream,
                                  std::int64_t epoch, std::int64_t start) {
  return std::make_unique<StreamFeed>(feeding, stream, epoch, start);
}

}  // namespace accel::detail
