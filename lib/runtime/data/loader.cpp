// Implements Loader: its loop over an epoch, and saving and loading its position.
#include <array>
#include <random>
#include <stdexcept>

#include <ATen/ops/scalar_tensor.h>

#include <accel/loader.hpp>

#include "context.hpp"
#include "data/feed.hpp"
#include "data/position.hpp"
#include "process/heartbeat.hpp"

namespace accel {

std::uint64_t detail::FeedContext::seed_for(std::int64_t epoch, std::int64_t place) const {
  const std::uint64_t second = epoch;
  const std::uint64_t third = place;
  std::seed_seq sequence{seed, seed >> 32, second, second >> 32, third, third >> 32};
  std::array<std::uint32_t, 2> halves{};
  sequence.generate(halves.begin(), halves.end());
  return std::uint64_t{halves[0]} << 32 | halves[1];
}

void detail::FeedContext::finish(Batch& batch) const {
  if (batch.tensors.empty()) throw std::runtime_error("the dataset gave no tensors");
  for (auto& tensor : batch.tensors) {
    if (!tensor.defined()) throw std::runtime_error("the dataset gave an undefined tensor");
    if (context->device.is_cuda() && tensor.is_cpu()) tensor = tensor.pin_memory();
  }
  if (batch.tensors[0].dim() == 0) {
    throw std::runtime_error("a batch needs rows, and the dataset gave " +
                             describe(batch.tensors[0]));
  }
  batch.real = batch.tensors[0].size(0);
}

struct Loader::Impl {
  /// The unit in which a position in an epoch is counted.
  enum Unit : std::int64_t { kSamples, kSampledBatches, kStreamSteps };

  Impl(const Accelerator& accelerator, const LoaderOptions& options)
      : feeding{detail::Context::of(accelerator), options,
                options.seed.value_or(detail::Context::of(accelerator)->seed)},
        position(options.shard, feeding.rank() == 0) {
    if (options.batch_size < 1) throw std::invalid_argument("batch_size must be at least 1");
    if (options.prefetch < 0) throw std::invalid_argument("prefetch must not be negative");
    if (options.max_batches < 0) throw std::invalid_argument("max_batches must not be negative");
  }

  Unit unit() const {
    return stream.open ? kStreamSteps : feeding.options.sampler ? kSampledBatches : kSamples;
  }
  std::int64_t global_batch() const { return feeding.options.batch_size * feeding.ranks(); }

  std::unique_ptr<detail::Feed> feed(std::int64_t epoch, std::int64_t start) {
    if (!stream.open) return detail::feed_source(feeding, source, epoch, start);
    if (start > 0 && saved_global_batch != global_batch()) {
      throw std::runtime_error(c10::str("each rank had its own place in epoch ", epoch,
                                        " of a stream; resume on ", saved_global_batch,
                                        " ranks, or go on with loader.epoch(", epoch + 1, ")"));
    }
    return detail::feed_stream(feeding, stream, epoch, start);
  }

  detail::FeedContext feeding;
  detail::DataPosition position;
  Source source;
  Stream stream;
  std::int64_t saved_global_batch = 0;
  std::function<void()> between_batches;
};

class Loader::Pass {
 public:
  Pass(std::shared_ptr<Impl> loader, std::int64_t epoch)
      : loader_(std::move(loader)), loop_{epoch} {
    loader_->position.begin(loop_);
    feed_ = loader_->feed(epoch, loop_.start);
  }
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass() { loader_->position.leave(loop_); }

  std::optional<Batch> next() {
    detail::DataPosition& position = loader_->position;
    position.finish_batch(loop_);
    if (loop_.batches > 0 && loader_->between_batches) loader_->between_batches();
    detail::post_progress();
    std::optional<Batch> batch = feed_->next();
    if (!batch) {
      position.end(loop_);
      return batch;
    }
    position.advance(loop_, feed_->place());
    // The copy to the GPU is queued on this thread, so that it is on the CUDA stream that uses it.
    const at::Device device = loader_->feeding.context->device;
    for (auto& tensor : batch->tensors)
      tensor = tensor.to(device, /*non_blocking=*/device.is_cuda());
    batch->data = batch->tensors[0];
    if (batch->tensors.size() > 1) batch->target = batch->tensors[1];
    return batch;
  }

 private:
  const std::shared_ptr<Impl> loader_;
  detail::DataPosition::Loop loop_;
  std::unique_ptr<detail::Feed> feed_;
};

Loader::Loader(const Accelerator& accelerator, Source source, const LoaderOptions& options)
    : impl_(std::make_shared<Impl>(accelerator, options)) {
  if (source.size < 0 || !source.fetch)
    throw std::invalid_argument("a Source needs size and fetch");
  if (options.sampler && (options.shuffle || options.batch_size != 1)) {
    throw std::invalid_argument(
        "a sampler makes the batches itself; leave out batch_size and shuffle");
  }
  impl_->source = std::move(source);
  if (options.drop_last && size() == 0) {
    throw std::invalid_argument(c10::str("drop_last leaves nothing of ", impl_->source.size,
                                         " samples, when the ranks together take ",
                                         impl_->global_batch(), " at a time"));
  }
}

Loader::Loader(const Accelerator& accelerator, Stream stream, const LoaderOptions& options)
    : impl_(std::make_shared<Impl>(accelerator, options)) {
  if (!stream.open) throw std::invalid_argument("a Stream needs open");
  if (options.batch_size != 1 || options.shuffle || options.drop_last || options.sampler) {
    throw std::invalid_argument(
        "a Stream makes its batches itself; leave out batch_size, shuffle, drop_last and sampler");
  }
  impl_->stream = std::move(stream);
}

Loader::Epoch Loader::epoch(std::int64_t number) {
  const detail::FeedContext& feeding = impl_->feeding;
  if (feeding.context->debug && feeding.options.shard) {
    const detail::Group::Call call(feeding.context->group, "epoch", {},
                                   c10::str(number, " of ", impl_->source.size,
                                            " samples, batch_size ", feeding.options.batch_size,
                                            ", seed ", feeding.options.shuffle ? feeding.seed : 0));
  }
  return Epoch(std::make_shared<Pass>(impl_, number));
}

Loader::Epoch Loader::epoch() { return epoch(impl_->position.next_epoch()); }

std::int64_t Loader::current_epoch() const { return impl_->position.current_epoch(); }

std::int64_t Loader::size() const {
  if (impl_->stream.open) throw std::logic_error("the length of a stream is not known");
  return detail::count_batches(impl_->feeding, impl_->source, current_epoch());
}

void Loader::between_batches(std::function<void()> action) {
  impl_->position.will_be_saved();
  if (impl_->feeding.options.shard) impl_->between_batches = std::move(action);
}

StateDict Loader::state() const {
  const auto number = [](std::int64_t value) { return at::scalar_tensor(value, at::kLong); };
  StateDict state = impl_->position.state();
  state.insert({{"samples", number(impl_->source.size)},
                {"seed", number(static_cast<std::int64_t>(impl_->feeding.seed))},
                {"shuffle", number(impl_->feeding.options.shuffle)},
                {"unit", number(impl_->unit())},
                {"global_batch", number(impl_->global_batch())}});
  return state;
}

void Loader::load_state(const StateDict& state) {
  const auto number = [&](const char* key) { return state.at(key).item<std::int64_t>(); };
  const bool is_format_1 = !state.contains("unit");
  if (number("consumed") > 0 && (is_format_1 ? Impl::kSamples : number("unit")) != impl_->unit()) {
    throw std::runtime_error(
        "the loader was saved in the middle of an epoch, and has since gained or lost a sampler or "
        "a stream");
  }
  if (number("consumed") > 0 && number("samples") != impl_->source.size) {
    throw std::runtime_error(c10::str("the loader was saved in the middle of ", number("samples"),
                                      " samples, but now has ", impl_->source.size));
  }
  if (number("consumed") > 0 && !is_format_1 &&
      (number("shuffle") != 0) != impl_->feeding.options.shuffle) {
    throw std::runtime_error(
        "the loader was saved in the middle of an epoch, and 'shuffle' has since changed");
  }
  impl_->feeding.seed = number("seed");
  impl_->saved_global_batch = is_format_1 ? 0 : number("global_batch");
  impl_->position.load_state(state, impl_->saved_global_batch == impl_->global_batch());
}

Loader::Epoch::Epoch(std::shared_ptr<Pass> pass) : pass_(std::move(pass)) { advance(); }

Batch& Loader::Epoch::current() {
  if (batch_) return *batch_;
  throw std::logic_error(
      "this epoch has no batch left, as may be after resume(); look at a batch before resume(), or "
      "from a loader of its own");
}

void Loader::Epoch::advance() {
  batch_.reset();
  batch_ = pass_->next();
}

}  // namespace accel
