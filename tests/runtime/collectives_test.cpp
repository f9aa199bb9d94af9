// Tests the Accelerator's collectives and helpers.
#include <filesystem>
#include <fstream>
#include <numeric>

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros.h>

#include "runtime/support.hpp"

using accel::Reduction;

namespace {

at::Tensor filled(at::IntArrayRef shape, double value, at::ScalarType type = at::kFloat) {
  return at::full(shape, value, acc().device()).to(type);
}

}  // namespace

TEST_CASE("the job has the size that was asked for") {
  const char* expected = std::getenv("EXPECTED_WORLD_SIZE");
  CHECK(std::to_string(acc().world_size()) == (expected ? expected : "1"));
  CHECK(acc().device().is_cuda() == (std::getenv("ACCEL_TEST_GPU") != nullptr));
  CHECK(at::empty({1}, acc().device().type()).device() == acc().device());
  acc().print("backend: ", acc().backend());
}

TEST_CASE("reduce combines the ranks and leaves its input alone") {
  const double world = acc().world_size();
  for (const auto type : {at::kFloat, at::kDouble, at::kBFloat16, at::kLong, at::kShort}) {
    const at::Tensor mine = filled({3}, acc().rank() + 1, type);
    const auto first = [&](Reduction how) { return acc().reduce(mine, how)[0].item<double>(); };
    CHECK(first(Reduction::sum) == world * (world + 1) / 2);
    CHECK(first(Reduction::mean) == (world + 1) / 2);
    CHECK(first(Reduction::min) == 1);
    CHECK(first(Reduction::max) == world);
    CHECK(mine[0].item<double>() == acc().rank() + 1);
  }
  CHECK(acc().reduce(filled({}, 1, at::kBool)).item<double>() == world);
}

TEST_CASE("all_reduce and broadcast write through a view that is not contiguous") {
  const at::Tensor whole = filled({4, 3}, acc().rank() + 1);
  const int last = acc().world_size() - 1;
  acc().all_reduce(whole.select(1, 0), Reduction::min);
  acc().broadcast(whole.select(1, 1), last);
  CHECK(values_of(whole[3]) == std::vector<std::int64_t>{1, last + 1, acc().rank() + 1});
}

TEST_CASE("broadcast and gather move tensors of every type") {
  for (const auto type : {at::kBool, at::kShort, at::kHalf, at::kComplexFloat}) {
    const at::Tensor tensor = filled({5}, acc().is_main(), type);
    acc().broadcast(tensor);
    CHECK(acc().gather(tensor).equal(filled({5 * acc().world_size()}, 1, type)));
  }
}

TEST_CASE("gather takes unequal lengths, empty tensors and scalars") {
  std::vector<at::Tensor> expected(acc().world_size());
  for (int rank = 0; rank < acc().world_size(); ++rank) expected[rank] = filled({rank, 2}, rank);
  CHECK(acc().gather(expected[acc().rank()]).equal(at::cat(expected)));
  CHECK(acc().gather(filled({0}, 0)).numel() == 0);
  CHECK(values_of(acc().gather(filled({}, acc().rank()))) ==
        values_of(at::arange(acc().world_size())));
}

TEST_CASE("gather_list takes any shapes, and gather says where they differ") {
  const at::Tensor mine = filled({2, acc().rank() + 1}, acc().rank());
  const auto all = acc().gather_list(mine);
  for (int rank = 0; rank < acc().world_size(); ++rank) {
    CHECK(all.at(rank).equal(filled({2, rank + 1}, rank)));
  }
  if (acc().world_size() == 1) return;
  CHECK_CONTAINS(error_of([&] { acc().gather(mine); }), "rank 1: Float[2, 2]");
  CHECK_CONTAINS(
      error_of([] { acc().gather(filled({1}, 0, acc().is_main() ? at::kInt : at::kFloat)); }),
      "rank 0: Int[1]");
}

TEST_CASE("gather takes strings of any length") {
  const auto text = [](int rank) { return std::string(rank * 1000, static_cast<char>(rank - 1)); };
  const auto all = acc().gather(text(acc().rank()));
  REQUIRE(std::ssize(all) == acc().world_size());
  for (int rank = 0; rank < acc().world_size(); ++rank) CHECK(all[rank] == text(rank));
}

TEST_CASE("mistakes in a collective are named before it starts") {
  CHECK_CONTAINS(error_of([] { acc().broadcast(filled({1}, 0), 99); }), "rank 99");
  CHECK_CONTAINS(error_of([] { acc().all_reduce(at::empty({1}, at::kMeta)); }), "tensor on meta");
  CHECK_CONTAINS(error_of([] { acc().gather(at::Tensor()); }), "undefined");
  CHECK_CONTAINS(error_of([] { acc().all_reduce(filled({1}, 0, at::kLong), Reduction::mean); }),
                 "use reduce()");
}

TEST_CASE("seeds are shared or per rank, and random states can be made the same") {
  const auto draws = [] {
    return accel::StateDict{{"host", at::rand({4})}, {"device", at::rand({4}, acc().device())}};
  };
  acc().set_seed(5);
  CHECK(same_on_all_ranks(draws()));
  acc().set_seed(5, /*per_rank=*/true);
  CHECK(same_on_all_ranks(draws()) == (acc().world_size() == 1));
  acc().sync_random_state();
  CHECK(same_on_all_ranks(draws()));
}

TEST_CASE("split_between_processes gives out every item once, in order") {
  for (const int count : {0, 1, 2, 7, 12}) {
    std::vector<int> items(count);
    std::iota(items.begin(), items.end(), 0);
    const auto mine = acc().split_between_processes(items);
    const at::Tensor rows = acc().split_between_processes(at::arange(count));
    CHECK(values_of(rows) == std::vector<std::int64_t>(mine.begin(), mine.end()));
    CHECK(acc().gather(rows).equal(at::arange(count)));
    CHECK(rows.numel() - count / acc().world_size() <= 1);
  }
}

TEST_CASE("main_process_first has rank 0 finish before the others start") {
  const std::string path = "first.txt";
  acc().main_process_first([&] {
    if (acc().is_main()) std::ofstream(path) << "done";
    CHECK(std::filesystem::exists(path));
  });
  acc().barrier();
  acc().local_main_process_first([&] {
    if (acc().is_local_main()) std::filesystem::remove(path);
    CHECK(!std::filesystem::exists(path));
  });
}
