// Tests how a Loader divides a Source or a Stream between the ranks.
#include <algorithm>
#include <atomic>
#include <thread>

#include <torch/data/datasets/base.h>
#include <torch/data/datasets/map.h>
#include <torch/data/datasets/tensor.h>
#include <torch/data/transforms/stack.h>

#include "runtime/support.hpp"

namespace {

/// Returns the `data` of an epoch's real rows, gathered from all ranks.
std::vector<std::int64_t> seen_in(accel::Loader::Epoch epoch) {
  std::vector<std::int64_t> seen;
  for (const auto& batch : epoch) {
    const auto values = values_of(acc().gather_for_metrics(batch.data, batch));
    seen.insert(seen.end(), values.begin(), values.end());
  }
  return seen;
}

std::vector<std::int64_t> up_to(std::int64_t size) { return values_of(torch::arange(size)); }

struct Squares : torch::data::datasets::Dataset<Squares> {
  ExampleType get(std::size_t index) override {
    const auto number = torch::tensor(static_cast<std::int64_t>(index));
    return {number, number * number};
  }
  std::optional<std::size_t> size() const override { return 11; }
};

}  // namespace

TEST_CASE("every sample is evaluated exactly once, for every size") {
  for (const int batch_size : {1, 2, 5}) {
    for (int size = 0; size <= 2 * batch_size * acc().world_size() + 1; ++size) {
      INFO("size " << size << ", batch size " << batch_size);
      auto loader = acc().shard({torch::arange(size)}, {.batch_size = batch_size});
      CHECK(seen_in(loader.epoch()) == up_to(size));
    }
  }
  auto loader = acc().shard({torch::arange(10'000)}, {.batch_size = 64, .shuffle = true});
  auto seen = seen_in(loader.epoch());
  std::ranges::sort(seen);
  CHECK(seen == up_to(10'000));
}

TEST_CASE("batches are on the device, within their size, and have no lone rows") {
  for (int size = 2; size <= 8 * acc().world_size(); ++size) {
    auto loader = acc().shard({torch::arange(size), torch::ones({size, 3})}, {.batch_size = 8});
    CHECK(loader.size() == 1);
    for (const auto& batch : loader.epoch()) {
      CHECK(batch.last);
      CHECK(batch.target.device() == acc().device());
      CHECK(values_of(batch.indices) == values_of(batch.data));
      CHECK((batch.real == 0 || batch.real == batch.data.size(0)));
      CHECK((batch.data.size(0) >= 2 && batch.data.size(0) <= 8));
    }
  }
}

TEST_CASE("the order is a function of the seed and the epoch") {
  const auto shuffled = [](std::uint64_t seed, int batch_size) {
    return acc().shard({torch::arange(40)},
                       {.batch_size = batch_size, .shuffle = true, .seed = seed});
  };
  auto loader = shuffled(1, 4);
  const std::vector orders{seen_in(loader.epoch()), seen_in(loader.epoch()),
                           seen_in(loader.epoch())};
  CHECK(orders[0] != orders[1]);
  CHECK(orders[0] != orders[2]);
  CHECK(orders[1] != orders[2]);
  CHECK(seen_in(shuffled(1, 7).epoch(2)) == orders[2]);
  CHECK(seen_in(shuffled(2, 4).epoch(0)) != orders[0]);
  CHECK(seen_in(shuffled(2, 4).epoch(0)) != orders[1]);

  acc().set_seed(1, /*per_rank=*/true);
  CHECK(seen_in(acc().shard({torch::arange(40)}, {.batch_size = 4, .shuffle = true}).epoch()) ==
        orders[0]);
}

TEST_CASE("drop_last leaves out a short batch, but never everything") {
  const int whole = 3 * acc().world_size();
  const accel::LoaderOptions options{.batch_size = 3, .drop_last = true};
  CHECK(seen_in(acc().shard({torch::arange(2 * whole + 2)}, options).epoch()) == up_to(2 * whole));
  CHECK_CONTAINS(error_of([&] { acc().shard({torch::arange(2)}, options); }), "leaves nothing");
}

TEST_CASE("torch::data datasets are sharded, stacked or not") {
  const accel::LoaderOptions options{.batch_size = 2};
  for (auto loader : {acc().shard(Squares(), options),
                      acc().shard(Squares().map(torch::data::transforms::Stack<>()), options)}) {
    CHECK(seen_in(loader.epoch()) == up_to(11));
    for (const auto& batch : loader.epoch()) CHECK(batch.target.equal(batch.data.square()));
  }
  const torch::data::datasets::TensorDataset plain(torch::arange(5));
  CHECK(seen_in(acc().shard(plain, options).epoch()) == up_to(5));
}

TEST_CASE("batches are fetched in the background, and errors there reach the loop") {
  const auto loop_thread = std::this_thread::get_id();
  std::atomic<int> in_background = 0;
  const auto fetch = [&](const torch::Tensor& indices, const torch::Generator&) {
    if (std::this_thread::get_id() != loop_thread && ++in_background == 3) {
      throw std::runtime_error("a bad sample");
    }
    return std::vector{indices};
  };
  accel::Loader loader(acc(), {100, fetch}, {.batch_size = 2});
  int batches = 0;
  CHECK(error_of([&] {
          for (const auto& batch : loader.epoch()) batches += batch.real > 0;
        }) == "a bad sample");
  CHECK(batches == 3);
}

TEST_CASE("random augmentation repeats, from either generator") {
  for (const bool global : {false, true}) {
    const auto fetch = [=](const torch::Tensor& indices, const torch::Generator& own) {
      const auto random = global ? std::nullopt : std::optional(own);
      return std::vector{torch::randint(1'000'000, indices.sizes(), random)};
    };
    const auto run = [&](int prefetch) {
      acc().set_seed(3);
      accel::Loader loader(acc(), {60, fetch}, {.batch_size = 2, .prefetch = prefetch});
      std::vector<torch::Tensor> drawn;
      for (const auto& batch : loader.epoch()) drawn.push_back(batch.data.cpu() + torch::rand({1}));
      return torch::cat(drawn);
    };
    CHECK(run(4).equal(run(0)));
  }
}

TEST_CASE(
    "a dataset that draws global numbers only now and then gets those of a loop with no thread") {
  const auto fetch = [](const torch::Tensor& indices, const torch::Generator&) {
    const bool draws =
        indices[0].item<int>() >= 2 * acc().world_size() && indices[0].item<int>() % 3;
    return std::vector{draws ? torch::rand_like(indices, torch::kFloat)
                             : indices.to(torch::kFloat)};
  };
  const auto run = [&](int prefetch) {
    acc().set_seed(3);
    accel::Loader loader(acc(), {100, fetch}, {.batch_size = 2, .prefetch = prefetch});
    std::vector<torch::Tensor> drawn;
    for (int epoch = 0; epoch < 2; ++epoch) {
      for (int given = 0; const auto& batch : loader.epoch(epoch)) {
        std::this_thread::yield();
        drawn.push_back(batch.data.cpu() + torch::rand({1}));
        if (++given == 9) break;
      }
    }
    return torch::cat(drawn);
  };
  CHECK(run(4).equal(run(0)));
}

TEST_CASE("max_batches ends each epoch, with its window") {
  auto loader = acc().shard({torch::arange(100)}, {.batch_size = 2, .max_batches = 3});
  CHECK(loader.size() == 3);
  CHECK(seen_in(loader.epoch()) == up_to(6 * acc().world_size()));
  CHECK(loader.current_epoch() == 1);
  for (int given = 0; const auto& batch : loader.epoch()) CHECK(batch.last == (++given == 3));
}

TEST_CASE("an unsharded loader serves one rank alone, also in debug mode") {
  const auto debugging = make_accelerator({}, /*debug=*/true);
  auto loader = debugging.shard({torch::arange(7)}, {.batch_size = 2, .shard = false});
  if (acc().rank() == acc().world_size() - 1) {
    std::vector<torch::Tensor> seen;
    for (const auto& batch : loader.epoch()) seen.push_back(batch.data);
    CHECK(values_of(torch::cat(seen)) == up_to(7));
  }
  debugging.barrier();
}

TEST_CASE("a sampler's batches go to the ranks in turn, may be packed, and resume") {
  const accel::Sampler sampler = [](std::int64_t, const torch::Generator& random) {
    return torch::randperm(28, random).split_with_sizes({1, 2, 3, 4, 5, 6, 7});
  };
  const auto pack = [](const torch::Tensor& indices, const torch::Generator&) {
    return std::vector{indices.view({1, -1})};
  };
  const auto samples_in = [](accel::Loader::Epoch epoch) {
    std::vector<torch::Tensor> seen;
    for (const auto& batch : epoch) {
      CHECK(batch.real <= 1);
      seen.push_back(acc().gather(batch.data.narrow(0, 0, batch.real).flatten()));
    }
    return values_of(torch::cat(seen));
  };
  accel::Loader loader(acc(), {28, pack}, {.sampler = sampler});
  CHECK(loader.size() == (7 + acc().world_size() - 1) / acc().world_size());
  auto order = samples_in(loader.epoch(0));
  CHECK(std::ranges::is_permutation(order, up_to(28)));
  CHECK(order != samples_in(loader.epoch(1)));

  const auto one_batch = loader.epoch(0);
  accel::Loader resumed(acc(), {28, pack}, {.sampler = sampler});
  resumed.load_state(loader.state());
  order.erase(order.begin(), order.begin() + acc().world_size() * (acc().world_size() + 1) / 2);
  CHECK(samples_in(resumed.epoch()) == order);

  CHECK_CONTAINS(error_of([&] { accel::Loader(acc(), {20, pack}, {.sampler = sampler}).epoch(); }),
                 "of 20 samples");
  if (acc().world_size() == 1) return;
  const accel::Sampler astray = [](std::int64_t, const auto&) {
    return torch::arange(9).roll(acc().rank()).split(3);
  };
  CHECK_CONTAINS(error_of([&] { accel::Loader(acc(), {9, pack}, {.sampler = astray}).epoch(); }),
                 "the same on every rank");
}

TEST_CASE("streams of unequal length end together, lose nothing, and resume") {
  // Rank 1's stream is empty, and every other rank's stream has 3 + rank batches.
  const auto length = [](int rank) { return rank == 1 ? 0 : 3 + rank; };
  const accel::Stream stream{[&](std::int64_t, const torch::Generator&) {
    return [&, given = 0]() mutable {
      if (given == length(acc().rank())) return std::vector<torch::Tensor>();
      return std::vector{torch::full({2}, 100 * given++ + acc().rank())};
    };
  }};
  const auto from_step = [&](int first) {
    std::vector<std::int64_t> values;
    for (int step = first; step < 9; ++step) {
      for (int rank = 0; rank < acc().world_size(); ++rank) {
        if (step < length(rank)) values.insert(values.end(), 2, 100 * step + rank);
      }
    }
    return values;
  };
  for (const int prefetch : {0, 2}) {
    accel::Loader loader(acc(), stream, {.prefetch = prefetch});
    CHECK(seen_in(loader.epoch()) == from_step(0));
    std::vector<bool> lasts;
    accel::Loader resumed(acc(), stream, {.prefetch = prefetch});
    for (const auto& batch : loader.epoch()) {
      CHECK(batch.data.size(0) == 2);
      lasts.push_back(batch.last);
      if (lasts.size() == 2) resumed.load_state(loader.state());
    }
    CHECK((lasts.back() && std::ranges::count(lasts, true) == 1));
    CHECK(resumed.current_epoch() == 1);
    CHECK(seen_in(resumed.epoch()) == from_step(2));
    CHECK_CONTAINS(error_of([&] { loader.size(); }), "not known");
  }
  CHECK(seen_in(accel::Loader(acc(), stream, {.max_batches = 1}).epoch()).back() < 100);
}

TEST_CASE("a loader resumes where it was, also with another batch size") {
  const auto make = [](int batch_size, std::uint64_t seed) {
    return acc().shard({torch::arange(50)},
                       {.batch_size = batch_size, .shuffle = true, .seed = seed});
  };
  auto first = make(2, 9);
  auto rest = seen_in(first.epoch(1));
  rest.erase(rest.begin(), rest.begin() + 2 * acc().world_size());
  const auto one_batch = first.epoch(1);

  auto second = make(3, 0);
  second.load_state(first.state());
  CHECK(second.current_epoch() == 1);
  CHECK_CONTAINS(error_of([&] { second.epoch(0); }), "current_epoch()");
  CHECK(seen_in(second.epoch()) == rest);
  CHECK(seen_in(second.epoch()).size() == 50);

  auto other_data = acc().shard({torch::arange(49)}, {});
  CHECK_CONTAINS(error_of([&] { other_data.load_state(first.state()); }), "now has 49");
}

TEST_CASE("data that cannot be sharded is refused") {
  CHECK_CONTAINS(error_of([] { acc().shard({torch::ones({3}), torch::ones({4})}, {}); }), "[4]");
  CHECK_CONTAINS(error_of([] { acc().shard({torch::ones({3})}, {.batch_size = 0}); }),
                 "batch_size");
  const auto too_many = [](const auto&, const auto&) { return std::vector{torch::ones({5})}; };
  CHECK_CONTAINS(error_of([&] { accel::Loader(acc(), {8, too_many}, {}).epoch(); }), "Float[5]");
}
