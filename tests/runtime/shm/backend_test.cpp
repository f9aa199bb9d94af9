// Compares the shared-memory backend with plain Gloo, using threads as ranks.

#include "shm/backend.hpp"

#include <cstdlib>
#include <latch>
#include <random>
#include <thread>

#include <ATen/CPUGeneratorImpl.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "comm/connect.hpp"

#undef CHECK  // c10 defines a CHECK macro too.
#include "support/catch.hpp"

using namespace std::chrono_literals;

namespace {

using BackendPtr = c10::intrusive_ptr<c10d::Backend>;
using Op = c10d::ReduceOp::RedOpType;
using Tensors = std::vector<at::Tensor>;
using Errors = std::vector<std::string>;

constexpr auto kTimeout = 120s;

/// Runs `body` on a thread for each rank, and returns the error that each rank threw.
Errors run_ranks(int ranks, const std::function<void(int rank, const BackendPtr& gloo)>& body) {
  const auto store = c10::make_intrusive<c10d::HashStore>();
  Errors errors(ranks);
  std::vector<std::thread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::thread([&, rank] {
      const accel::contract::Identity self{
          .rank = rank, .world_size = ranks, .local_rank = rank, .local_world_size = ranks};
      errors[rank] = error_of([&] { body(rank, accel::detail::make_gloo(store, self, kTimeout)); });
    });
  }
  for (auto& thread : threads) thread.join();
  return errors;
}

BackendPtr wrap(const BackendPtr& gloo) {
  BackendPtr backend = accel::shm::wrap(gloo, kTimeout);
  TORCH_CHECK(backend->getBackendName() == accel::shm::kBackendName, "fell back to Gloo");
  return backend;
}

at::Tensor all_reduce(const BackendPtr& backend, const at::Tensor& tensor, Op op = Op::SUM) {
  Tensors tensors{tensor};
  backend->allreduce(tensors, {.reduceOp = op})->wait();
  return tensor;
}

/// Returns the values of `matrix` in one of four memory layouts.
at::Tensor laid_out(const at::Tensor& matrix, int way) {
  const auto rows = matrix.size(0), columns = matrix.size(1);
  switch (way % 4) {
    case 0: return matrix.clone();
    case 1: return matrix.t().contiguous().t().clone();
    case 2: return matrix.new_empty({rows, columns, 2}).select(2, 1).copy_(matrix);
    default:
      return matrix.new_empty({rows * columns + 1}).slice(0, 1).view_as(matrix).copy_(matrix);
  }
}

/// Sets ACCEL_SHM for the lifetime of this object.
struct Setting {
  explicit Setting(const char* value) { setenv("ACCEL_SHM", value, 1); }
  ~Setting() { unsetenv("ACCEL_SHM"); }
};

}  // namespace

TEST_CASE("any size, type, operation and layout gives Gloo's result, in the bits of rank order") {
  const Setting on("1");
  constexpr at::ScalarType kTypes[] = {at::kFloat, at::kDouble, at::kBFloat16,
                                       at::kHalf,  at::kInt,    at::kLong};
  for (int ranks = 2; ranks <= 5; ++ranks) {
    const auto errors = run_ranks(ranks, [&](int rank, const BackendPtr& gloo) {
      const BackendPtr shm = wrap(gloo);
      for (int trial = 0; trial < 48; ++trial) {
        std::mt19937 dice(100 * ranks + trial);
        const at::ScalarType type = kTypes[trial % 6];
        const Op op = std::array{Op::SUM, Op::SUM, Op::MIN, Op::MAX}[trial / 6 % 4];
        const std::int64_t rows = 1 + dice() % 7;
        const std::int64_t limit = 1 << dice() % 17;
        const std::int64_t columns = dice() % limit;
        const at::Tensor all =
            at::randn({ranks, rows, columns}, at::detail::createCPUGenerator(dice()))
                .mul(50)
                .to(type);
        const auto what = c10::str("trial ", trial, ": ", type, ' ', rows, 'x', columns);

        const at::Tensor found = all_reduce(shm, laid_out(all[rank], dice() % 4 + rank), op);
        const at::Tensor gloos = all_reduce(gloo, all[rank].clone(), op);
        if (op != Op::SUM || !all.is_floating_point()) {
          TORCH_CHECK(found.equal(gloos), what, " differs from Gloo");
          continue;
        }
        // Gloo adds in another order, and rounds after every term.
        const double epsilon = type == at::kBFloat16 ? 0x1p-8
                               : type == at::kHalf   ? 0x1p-11
                               : type == at::kFloat  ? 0x1p-24
                                                     : 0x1p-53;
        const at::Tensor bound = all.to(at::kDouble).abs().sum(0) * (2 * ranks * epsilon);
        const at::Tensor gap = (found.to(at::kDouble) - gloos.to(at::kDouble)).abs();
        TORCH_CHECK(gap.le(bound).all().item<bool>(), what, " is far from Gloo");

        at::Tensor ordered = all[0].to(at::promote_types(type, at::kFloat));
        for (int peer = 1; peer < ranks; ++peer) ordered = ordered + all[peer];
        TORCH_CHECK(found.equal(ordered.to(type)), what, " is not the sum in rank order");
      }
    });
    CHECK(errors == Errors(ranks));
  }
}

TEST_CASE("the future holds the tensor, as the Reducer expects") {
  const Setting on("1");
  CHECK(run_ranks(2, [](int, const BackendPtr& gloo) {
          Tensors tensors{at::ones({2, 3}).t().requires_grad_()};
          const auto future = wrap(gloo)->allreduce(tensors)->getFuture();
          future->wait();
          TORCH_CHECK(future->value().toTensorVector().at(0).is_same(tensors[0]));
          TORCH_CHECK(tensors[0].equal(at::full({3, 2}, 2.0)));
        }) == Errors(2));
}

TEST_CASE("everything else goes to Gloo") {
  const Setting on("1");
  CHECK(run_ranks(2, [](int rank, const BackendPtr& gloo) {
          const BackendPtr shm = wrap(gloo);
          TORCH_CHECK(all_reduce(shm, at::full({1}, 3.0), Op::PRODUCT).item<int>() == 9);
          TORCH_CHECK(all_reduce(shm, at::ones({1}, at::kByte)).item<int>() == 2);

          Tensors own{at::full({1}, rank + 1, at::kLong)};
          at::Tensor gathered = at::empty({2}, at::kLong);
          shm->_allgather_base(gathered, own[0])->wait();
          TORCH_CHECK(gathered.equal(at::arange(1, 3)));
          shm->_reduce_scatter_base(own[0], gathered)->wait();
          TORCH_CHECK(own[0].item<int>() == 2 * (rank + 1));
          shm->broadcast(own, {.rootRank = 1})->wait();
          TORCH_CHECK(own[0].item<int>() == 4);
          own[0].fill_(rank);
          (rank == 0 ? shm->send(own, 1, 0) : shm->recv(own, 0, 0))->wait();
          TORCH_CHECK(own[0].item<int>() == 0);
          shm->barrier()->wait();
        }) == Errors(2));
}

TEST_CASE("a peer that has left, or is late, fails the work and its future") {
  const Setting on("1");
  for (const bool leaves : {true, false}) {
    std::latch failed(1);
    const auto errors = run_ranks(2, [&](int rank, const BackendPtr& gloo) {
      BackendPtr shm = wrap(gloo);
      if (rank == 1) {
        if (leaves) shm.reset();
        return failed.wait();
      }
      Tensors tensors{at::ones({1})};
      const auto work = shm->allreduce(tensors, {.timeout = leaves ? c10d::kUnsetTimeout : 10ms});
      failed.count_down();
      TORCH_CHECK(work->getFuture()->hasError());
      work->wait();
    });
    CHECK_CONTAINS(errors[0],
                   leaves ? "lost its connection to rank 1" : "timed out waiting for rank 1");
  }
}

TEST_CASE("ACCEL_SHM=0 gives Gloo itself, and a value that means nothing is refused") {
  const auto expect_gloo = [](int, const BackendPtr& gloo) {
    TORCH_CHECK(accel::shm::wrap(gloo, kTimeout) == gloo);
  };
  const Setting off("0");
  CHECK(run_ranks(2, expect_gloo) == Errors(2));
  const Setting nonsense("banana");
  CHECK_CONTAINS(run_ranks(2, expect_gloo)[1], "ACCEL_SHM is 'banana'");
}
