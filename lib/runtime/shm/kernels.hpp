// The vectorised loops that compute the sum, minimum or maximum in an all-reduce.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace accel::shm {

enum class Type : std::uint8_t { float32, float64, bfloat16, float16, int32, int64 };
enum class Op : std::uint8_t { sum, min, max };

std::size_t size_of(Type type);
std::string_view name_of(Type type);
std::string_view name_of(Op op);

/// Arrays to combine element by element, strictly from the first input to the last. 16-bit floats
/// are combined as float32 and rounded once, integers wrap around, and `min` and `max` propagate
/// NaN.
struct Reduction {
  Type type;
  Op op;
  std::size_t count;
  std::span<const std::byte* const> inputs;
  /// Every output gets the result. An output may also be an input.
  std::span<std::byte* const> outputs;
};

/// Computes the reduction, with AVX2 and F16C if this CPU has them.
void reduce(const Reduction& reduction);

/// Computes the same result with only the instructions that every CPU of this architecture has.
void reduce_portably(const Reduction& reduction);

}  // namespace accel::shm
