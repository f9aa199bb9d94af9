// The arithmetic of an all-reduce.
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
/// are combined as float32 and rounded once, integers wrap, and a NaN wins `min` and `max`.
struct Reduction {
  Type type;
  Op op;
  std::size_t count;
  std::span<const std::byte* const> inputs;
  std::span<std::byte* const> outputs;  ///< Each gets the result, and may be one of the inputs.
};

/// Uses AVX2 and F16C if this CPU has them.
void reduce(const Reduction& reduction);

/// The same results from the vector instructions that every CPU of this architecture has.
void reduce_portably(const Reduction& reduction);

}  // namespace accel::shm
