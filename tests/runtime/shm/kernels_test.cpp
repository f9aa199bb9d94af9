// Tests the arithmetic of the shared-memory all-reduce, bit for bit.
#include "shm/kernels.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "support/catch.hpp"

using namespace accel::shm;

namespace {

using Kernel = void (*)(const Reduction&);
constexpr Kernel kKernels[] = {reduce, reduce_portably};

/// Reduces into the first input and into a second array, which has a guard element after it.
template <typename T>
std::vector<T> run(Kernel kernel, Type type, Op op, std::vector<std::vector<T>> arrays) {
  const std::size_t count = arrays.front().size();
  std::vector<const std::byte*> inputs;
  inputs.reserve(arrays.size());
  for (const auto& array : arrays) inputs.push_back(std::as_bytes(std::span(array)).data());
  std::vector<T> copy(count + 1, T{77});
  std::byte* const outputs[] = {reinterpret_cast<std::byte*>(arrays.front().data()),
                                reinterpret_cast<std::byte*>(copy.data())};
  kernel({type, op, count, inputs, outputs});

  REQUIRE(copy.back() == T{77});
  copy.pop_back();
  REQUIRE(
      std::ranges::equal(std::as_bytes(std::span(copy)), std::span(inputs[0], count * sizeof(T))));
  return copy;
}

template <typename T>
void check_against_a_plain_loop(Type type) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  std::normal_distribution<double> values(0, 1e4);
  for (std::size_t count = 0; count < 100; ++count) {
    std::vector arrays(1 + count % 5, std::vector<T>(count));
    for (auto& array : arrays) std::ranges::generate(array, [&] { return T(values(random)); });
    std::vector<T> sum = arrays[0], min = arrays[0], max = arrays[0];
    for (const auto& array : std::span(arrays).subspan(1)) {
      for (std::size_t i = 0; i < count; ++i) {
        sum[i] += array[i];
        min[i] = std::min(min[i], array[i]);
        max[i] = std::max(max[i], array[i]);
      }
    }
    for (const Kernel kernel : kKernels) {
      REQUIRE(run(kernel, type, Op::sum, arrays) == sum);
      REQUIRE(run(kernel, type, Op::min, arrays) == min);
      REQUIRE(run(kernel, type, Op::max, arrays) == max);
    }
  }
}

std::uint16_t sum16(Kernel kernel, Type type, std::initializer_list<std::uint16_t> terms) {
  std::vector<std::vector<std::uint16_t>> arrays;
  for (const std::uint16_t term : terms) arrays.emplace_back(40, term);
  const auto sums = run(kernel, type, Op::sum, arrays);
  REQUIRE(sums.front() == sums.back());
  return sums.front();
}

}  // namespace

TEST_CASE("every length gives the bits of a plain loop in rank order") {
  check_against_a_plain_loop<float>(Type::float32);
  check_against_a_plain_loop<double>(Type::float64);
  check_against_a_plain_loop<std::int32_t>(Type::int32);
  check_against_a_plain_loop<std::int64_t>(Type::int64);
}

TEST_CASE("16-bit floats are rounded once, to the nearest even") {
  for (const Kernel kernel : kKernels) {
    // 256 is 0x4380, and its neighbours above are 2 apart. 1 is 0x3f80.
    CHECK(sum16(kernel, Type::bfloat16, {0x4380, 0x3f80, 0x3f80}) == 0x4381);
    CHECK(sum16(kernel, Type::bfloat16, {0x4380, 0x3f80}) == 0x4380);
    CHECK(sum16(kernel, Type::bfloat16, {0x4381, 0x3f80}) == 0x4382);
    // 2048 is 0x6800, and its neighbours above are 2 apart. 1 is 0x3c00.
    CHECK(sum16(kernel, Type::float16, {0x6800, 0x3c00, 0x3c00}) == 0x6801);
    CHECK(sum16(kernel, Type::float16, {0x6800, 0x3c00}) == 0x6800);
    CHECK(sum16(kernel, Type::float16, {0x6801, 0x3c00}) == 0x6802);
  }
}

TEST_CASE("an overflow reaches the result, where a gradient scaler looks for it") {
  for (const Kernel kernel : kKernels) {
    CHECK(sum16(kernel, Type::float16, {0x7bff, 0x7bff}) == 0x7c00);
    CHECK(sum16(kernel, Type::bfloat16, {0x7f7f, 0x7f7f}) == 0x7f80);
    CHECK((sum16(kernel, Type::float16, {0x7c00, 0xfc00}) & 0x7fff) > 0x7c00);
    CHECK((sum16(kernel, Type::bfloat16, {0xffff, 0x3f80}) & 0x7fff) > 0x7f80);

    const float nan = std::numeric_limits<float>::quiet_NaN();
    for (const Op op : {Op::sum, Op::min, Op::max}) {
      const auto result = run<float>(kernel, Type::float32, op, {{nan, 1}, {1, nan}});
      CHECK((std::isnan(result[0]) && std::isnan(result[1])));
    }
  }
}

TEST_CASE("integers wrap") {
  using Limits = std::numeric_limits<std::int32_t>;
  CHECK(run<std::int32_t>(reduce, Type::int32, Op::sum, {{Limits::max()}, {1}})[0] ==
        Limits::min());
}

TEST_CASE("both instruction sets agree on every 16-bit value") {
  std::vector<std::uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  auto shuffled = all;
  std::ranges::shuffle(shuffled, std::mt19937(2));  // NOLINT(bugprone-random-generator-seed)
  for (const auto& [type, infinity] :
       {std::pair{Type::float16, 0x7c00}, {Type::bfloat16, 0x7f80}}) {
    for (const Op op : {Op::sum, Op::min, Op::max}) {
      auto fast = run<std::uint16_t>(reduce, type, op, {all, shuffled});
      auto portable = run<std::uint16_t>(reduce_portably, type, op, {all, shuffled});
      const auto is_nan = [limit = infinity](int bits) { return (bits & 0x7fff) > limit; };
      std::ranges::replace_if(fast, is_nan, 0xffff);
      std::ranges::replace_if(portable, is_nan, 0xffff);
      CHECK(std::ranges::equal(fast, portable));
    }
  }
}
