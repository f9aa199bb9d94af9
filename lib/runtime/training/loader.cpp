#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <stdexcept>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>
#include <c10/core/DeviceGuard.h>

#include <accel/loader.hpp>

#include "context.hpp"
#include "process/heartbeat.hpp"
#include "process/system.hpp"
#include "training/prefetch.hpp"

namespace accel {
namespace {

std::int64_t ceil_div(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

/// A seed that depends on all three numbers, in the same way with every standard library.
std::uint64_t mix(std::uint64_t seed, std::uint64_t epoch, std::uint64_t place) {
  std::seed_seq sequence{seed, seed >> 32, epoch, epoch >> 32, place, place >> 32};
  std::array<std::uint32_t, 2> halves{};
  sequence.generate(halves.begin(), halves.end());
  return std::uint64_t{halves[0]} << 32 | halves[1];
}

at::Tensor sample_order(std::int64_t size, bool shuffle, std::uint64_t seed) {
  at::Tensor order = at::empty({size}, at::kLong);
  auto* indices = order.mutable_data_ptr<std::int64_t>();
  std::iota(indices, indices + size, std::int64_t{0});
  // std::shuffle differs between standard libraries, and the order must outlast an upgrade.
  std::mt19937_64 random(seed);
  for (std::int64_t i = size - 1; shuffle && i > 0; --i) {
    std::swap(indices[i], indices[random() % (i + 1)]);
  }
  return order;
}

}  // namespace

struct Loader::Impl {
  std::int64_t global_batch() const { return options.batch_size * context->group.size(); }

  std::int64_t batches_from(std::int64_t start) const {
    const std::int64_t left = source.size - start;
    return options.drop_last ? left / global_batch() : ceil_div(left, global_batch());
  }

  const std::shared_ptr<detail::Context> context;
  const Source source;
  const LoaderOptions options;
  std::uint64_t seed;
  std::int64_t epoch = 0;
  std::int64_t consumed = 0;  ///< Samples of `epoch` handed out, over all ranks.
  bool resuming = false;      ///< The position comes from a checkpoint, and is still to be used.
  bool fetch_is_random = false;
  std::function<void()> between_batches;
};

/// The batches of one epoch from sample `start` on, numbered from 0.
class Loader::Pass {
 public:
  Pass(std::shared_ptr<Impl> loader, std::int64_t epoch, std::int64_t start)
      : loader_(std::move(loader)),
        seed_(loader_->seed),
        epoch_(epoch),
        start_(start),
        batches_(loader_->batches_from(start)),
        order_(sample_order(loader_->source.size, loader_->options.shuffle, mix(seed_, epoch, 0))) {
  }

  std::optional<Batch> next() {
    if (given_ > 0 && loader_->between_batches) {
      note_position();
      loader_->between_batches();
    }
    detail::post_progress();
    if (given_ == batches_) {
      loader_->epoch = epoch_ + 1;
      loader_->consumed = 0;
      return std::nullopt;
    }
    Batch batch = given_ == 0 ? make_first() : prefetch_ ? prefetch_->next() : make(given_);
    ++given_;
    note_position();
    // The copy is queued here, on the stream that will use it.
    for (auto& tensor : batch.tensors)
      tensor = tensor.to(device(), /*non_blocking=*/device().is_cuda());
    batch.data = batch.tensors[0];
    if (batch.tensors.size() > 1) batch.target = batch.tensors[1];
    return batch;
  }

 private:
  at::Device device() const { return loader_->context->device; }

  std::int64_t start_of(std::int64_t batch) const {
    return std::min(start_ + batch * loader_->global_batch(), loader_->source.size);
  }

  void note_position() const {
    loader_->epoch = epoch_;
    loader_->consumed = start_of(given_);
  }

  /// A dataset that draws from LibTorch's global generator would race with the training thread for
  /// its numbers, and no run could be repeated. The first batch shows whether this is one.
  Batch make_first() {
    const int depth = loader_->options.prefetch;
    if (depth == 0 || loader_->fetch_is_random) return make(0);
    const auto random_state = [&] { return loader_->context->random_state().at("cpu"); };
    const at::Tensor before = random_state();
    Batch first = make(0);
    loader_->fetch_is_random = !before.equal(random_state());
    if (!loader_->fetch_is_random && batches_ > 1) {
      prefetch_.emplace([this](std::int64_t number) { return make(number); }, 1, batches_, depth);
    } else if (loader_->fetch_is_random && loader_->context->group.rank() == 0) {
      detail::notice(
          "a dataset draws from LibTorch's global generator, so it is not prefetched; an "
          "accel::Source gets a generator of its own");
    }
    return first;
  }

  Batch make(std::int64_t number) const {
    const c10::DeviceGuard on_device(device());
    const detail::Group& group = loader_->context->group;
    const std::int64_t batch_size = loader_->options.batch_size;
    const std::int64_t start = start_of(number);
    const std::int64_t rows = start_of(number + 1) - start;
    // A short batch goes to fewer ranks rather than give one a single row, which BatchNorm refuses.
    const std::int64_t ranks =
        std::max(ceil_div(rows, batch_size), std::min<std::int64_t>(group.size(), rows / 2));

    Batch batch{.last = number + 1 == batches_};
    std::int64_t first = 0;
    if (group.rank() < ranks) {
      const auto [from, to] = detail::share_of(rows, ranks, group.rank());
      first = start + from;
      batch.real = to - from;
    }
    batch.indices = order_.slice(0, first, first + (batch.real > 0 ? batch.real : batch_size));
    batch.tensors = loader_->source.fetch(
        batch.indices, at::detail::createCPUGenerator(mix(seed_, epoch_, first + 1)));

    if (batch.tensors.empty()) throw std::runtime_error("the dataset gave no tensors");
    for (auto& tensor : batch.tensors) {
      if (tensor.dim() == 0 || tensor.size(0) != batch.indices.numel()) {
        throw std::runtime_error(c10::str("the dataset was asked for ", batch.indices.numel(),
                                          " rows, and gave ", detail::describe(tensor)));
      }
      if (device().is_cuda() && tensor.is_cpu()) tensor = tensor.pin_memory();
    }
    return batch;
  }

  const std::shared_ptr<Impl> loader_;
  const std::uint64_t seed_;
  const std::int64_t epoch_;
  const std::int64_t start_;
  const std::int64_t batches_;
  const at::Tensor order_;
  std::int64_t given_ = 0;
  std::optional<detail::Prefetch<Batch>> prefetch_;
};

Loader::Loader(const Accelerator& accelerator, Source source, const LoaderOptions& options) {
  if (options.batch_size < 1) throw std::invalid_argument("batch_size must be at least 1");
  if (options.prefetch < 0) throw std::invalid_argument("prefetch must not be negative");
  if (source.size < 0 || !source.fetch)
    throw std::invalid_argument("a Source needs size and fetch");
  const auto& context = detail::Context::of(accelerator);
  impl_ = std::make_shared<Impl>(
      Impl{context, std::move(source), options, options.seed.value_or(context->seed)});
  if (options.drop_last && size() == 0) {
    throw std::invalid_argument(c10::str("drop_last leaves nothing of ", impl_->source.size,
                                         " samples, when the ranks together take ",
                                         impl_->global_batch(), " at a time"));
  }
}

Loader::Epoch Loader::epoch(std::int64_t number) {
  if (impl_->resuming && number < impl_->epoch) {
    throw std::logic_error(c10::str("the loader was resumed in epoch ", impl_->epoch,
                                    ", but is asked for epoch ", number,
                                    "; start the loop at loader.current_epoch()"));
  }
  if (impl_->context->debug) {
    const detail::Group::Call call(
        impl_->context->group, "epoch", {},
        c10::str(number, " of ", impl_->source.size, " samples, batch_size ",
                 impl_->options.batch_size, ", seed ", impl_->options.shuffle ? impl_->seed : 0));
  }
  const bool goes_on = std::exchange(impl_->resuming, false) && number == impl_->epoch;
  return Epoch(std::make_shared<Pass>(impl_, number, goes_on ? impl_->consumed : 0));
}

Loader::Epoch Loader::epoch() {
  const bool abandoned = impl_->consumed > 0 && !impl_->resuming;
  return epoch(impl_->epoch + abandoned);
}

std::int64_t Loader::current_epoch() const { return impl_->epoch; }

std::int64_t Loader::size() const { return impl_->batches_from(0); }

void Loader::between_batches(std::function<void()> action) {
  impl_->between_batches = std::move(action);
}

StateDict Loader::state() const {
  const auto number = [](std::int64_t value) { return at::scalar_tensor(value, at::kLong); };
  return {{"samples", number(impl_->source.size)},
          {"seed", number(static_cast<std::int64_t>(impl_->seed))},
          {"epoch", number(impl_->epoch)},
          {"consumed", number(impl_->consumed)}};
}

void Loader::load_state(const StateDict& state) {
  const auto number = [&](const char* key) { return state.at(key).item<std::int64_t>(); };
  if (number("samples") != impl_->source.size && number("consumed") > 0) {
    throw std::runtime_error(c10::str("the loader was saved in the middle of ", number("samples"),
                                      " samples, but now has ", impl_->source.size));
  }
  impl_->seed = number("seed");
  impl_->epoch = number("epoch");
  impl_->consumed = number("consumed");
  impl_->resuming = true;
}

Loader::Epoch::Epoch(std::shared_ptr<Pass> pass) : pass_(std::move(pass)) { advance(); }

void Loader::Epoch::advance() {
  batch_.reset();
  batch_ = pass_->next();
}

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
