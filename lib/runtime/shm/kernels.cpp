#include "kernels.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <type_traits>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace accel::shm {
namespace {

/// Elements are combined one block at a time. A block fits in vector registers, and the compiler
/// turns each loop over a block into a few vector instructions.
template <typename Value>
using Block = std::array<Value, 128 / sizeof(Value)>;

// Each struct below converts between a tensor's element type (Stored) and the type in which the
// arithmetic is done (Value), such as float for bfloat16.

template <typename T>
struct Native {
  using Stored = T;
  using Value = T;
  static Value widen(Stored stored) { return stored; }
  static Stored narrow(Value value) { return value; }
};

struct BFloat16 {
  using Stored = std::uint16_t;
  using Value = float;
  static Value widen(Stored stored) { return std::bit_cast<float>(std::uint32_t{stored} << 16); }
  static Stored narrow(Value value) {
    // Round to nearest, ties to even. NaN is handled apart, since rounding could turn it into an
    // infinity or a zero.
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return value != value ? 0x7fc0 : rounded;
  }
};

struct Float16 {
  using Stored = _Float16;
  using Value = float;
  static Value widen(Stored stored) { return stored; }
  static Stored narrow(Value value) { return static_cast<Stored>(value); }
};

template <typename Element>
struct Elementwise : Element {
  using typename Element::Stored;
  using typename Element::Value;

  static void load(const Stored* from, Block<Value>& block) {
    for (std::size_t i = 0; i < block.size(); ++i) block[i] = Element::widen(from[i]);
  }
  static void store(const Block<Value>& block, Stored* to) {
    for (std::size_t i = 0; i < block.size(); ++i) to[i] = Element::narrow(block[i]);
  }
};

struct Sum {
  template <typename T>
  static T apply(T a, T b) {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<std::make_unsigned_t<T>>(a) + static_cast<std::make_unsigned_t<T>>(b);
    } else {
      return a + b;
    }
  }
};

struct Min {
  template <typename T>
  static T apply(T a, T b) {
    return b < a || b != b ? b : a;  // NOLINT(misc-redundant-expression): true of a NaN.
  }
};

struct Max {
  template <typename T>
  static T apply(T a, T b) {
    return b > a || b != b ? b : a;  // NOLINT(misc-redundant-expression): true of a NaN.
  }
};

template <typename Format, typename Combine>
void reduce_as(const Reduction& reduction) {
  using Stored = typename Format::Stored;
  using Values = Block<typename Format::Value>;
  constexpr std::size_t kWidth = std::tuple_size_v<Values>;
  const auto inputs = reduction.inputs;
  const auto outputs = reduction.outputs;

  const auto reduce_block = [&](auto load, auto store) {
    Values total;
    load(inputs[0], total);
    for (const std::byte* input : inputs.subspan(1)) {
      Values next;
      load(input, next);
      for (std::size_t i = 0; i < kWidth; ++i) total[i] = Combine::apply(total[i], next[i]);
    }
    for (std::byte* output : outputs) store(total, output);
  };

  const std::size_t whole = reduction.count / kWidth * kWidth;
  for (std::size_t at = 0; at < whole; at += kWidth) {
    reduce_block(
        [at](const std::byte* input, Values& values) {
          Format::load(reinterpret_cast<const Stored*>(input) + at, values);
        },
        [at](const Values& values, std::byte* output) {
          Format::store(values, reinterpret_cast<Stored*>(output) + at);
        });
  }

  const std::size_t rest = (reduction.count - whole) * sizeof(Stored);
  if (rest == 0) return;
  Stored padded[kWidth]{};
  reduce_block(
      [&](const std::byte* input, Values& values) {
        std::memcpy(padded, input + whole * sizeof(Stored), rest);
        Format::load(padded, values);
      },
      [&](const Values& values, std::byte* output) {
        Format::store(values, padded);
        std::memcpy(output + whole * sizeof(Stored), padded, rest);
      });
}

template <typename Format>
void choose_op(const Reduction& reduction) {
  switch (reduction.op) {
    case Op::sum: return reduce_as<Format, Sum>(reduction);
    case Op::min: return reduce_as<Format, Min>(reduction);
    case Op::max: return reduce_as<Format, Max>(reduction);
  }
}

template <typename Float16Format>
void choose_type(const Reduction& reduction) {
  switch (reduction.type) {
    case Type::float32: return choose_op<Elementwise<Native<float>>>(reduction);
    case Type::float64: return choose_op<Elementwise<Native<double>>>(reduction);
    case Type::bfloat16: return choose_op<Elementwise<BFloat16>>(reduction);
    case Type::float16: return choose_op<Float16Format>(reduction);
    case Type::int32: return choose_op<Elementwise<Native<std::int32_t>>>(reduction);
    case Type::int64: return choose_op<Elementwise<Native<std::int64_t>>>(reduction);
  }
}

#if defined(__x86_64__)
/// Converts float16 with the F16C instructions, eight elements at a time. Compilers convert
/// _Float16 one element at a time, even where F16C is available.
struct F16c {
  using Stored = std::uint16_t;
  using Value = float;

  [[gnu::target("avx2,f16c")]] static void load(const Stored* from, Block<float>& block) {
    for (std::size_t i = 0; i < block.size(); i += 8) {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
      _mm256_storeu_ps(&block[i], _mm256_cvtph_ps(halves));
    }
  }
  [[gnu::target("avx2,f16c")]] static void store(const Block<float>& block, Stored* to) {
    for (std::size_t i = 0; i < block.size(); i += 8) {
      const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(&block[i]), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
    }
  }
};

/// `flatten` inlines all the loops above into this function, so they are compiled for AVX2 too.
[[gnu::target("avx2,f16c"), gnu::flatten]] void reduce_with_avx2(const Reduction& reduction) {
  choose_type<F16c>(reduction);
}
#endif

struct TypeInfo {
  std::string_view name;
  std::size_t size;
};

constexpr TypeInfo kTypes[] = {{"float32", 4}, {"float64", 8}, {"bfloat16", 2},
                               {"float16", 2}, {"int32", 4},   {"int64", 8}};
constexpr std::string_view kOps[] = {"sum", "min", "max"};

}  // namespace

std::size_t size_of(Type type) { return kTypes[static_cast<int>(type)].size; }
std::string_view name_of(Type type) { return kTypes[static_cast<int>(type)].name; }
std::string_view name_of(Op op) { return kOps[static_cast<int>(op)]; }

void reduce(const Reduction& reduction) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c")) {
    return reduce_with_avx2(reduction);
  }
#endif
  reduce_portably(reduction);
}

void reduce_portably(const Reduction& reduction) { choose_type<Elementwise<Float16>>(reduction); }

}  // namespace accel::shm
