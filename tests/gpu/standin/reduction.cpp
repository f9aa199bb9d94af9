#include "reduction.hpp"

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

namespace standin {
namespace {

/// Calls `action` with a zero of the C++ type that stands for `type`.
auto with_type(ncclDataType_t type, const auto& action) {
  switch (type) {
    case ncclInt8: return action(std::int8_t{});
    case ncclUint8: return action(std::uint8_t{});
    case ncclInt32: return action(std::int32_t{});
    case ncclUint32: return action(std::uint32_t{});
    case ncclInt64: return action(std::int64_t{});
    case ncclUint64: return action(std::uint64_t{});
    case ncclFloat16: return action(c10::Half{});
    case ncclBfloat16: return action(c10::BFloat16{});
    case ncclFloat32: return action(float{});
    case ncclFloat64: return action(double{});
    default: throw std::invalid_argument("the stand-in for NCCL lacks this data type");
  }
}

template <class Number>
Number combine(Number a, Number b, ncclRedOp_t operation) {
  switch (operation) {
    case ncclSum:
    case ncclAvg: return a + b;
    case ncclProd: return a * b;
    case ncclMax: return std::max(a, b);
    case ncclMin: return std::min(a, b);
    default: throw std::invalid_argument("the stand-in for NCCL lacks this reduction");
  }
}

}  // namespace

std::size_t size_of(ncclDataType_t type) {
  return with_type(type, [](auto zero) { return sizeof zero; });
}

void reduce(std::span<const std::byte> parts, std::span<std::byte> result, ncclDataType_t type,
            ncclRedOp_t operation) {
  with_type(type, [&]<class Number>(Number) {
    const auto* inputs = reinterpret_cast<const Number*>(parts.data());
    auto* outputs = reinterpret_cast<Number*>(result.data());
    const std::size_t count = result.size() / sizeof(Number);
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t ranks = parts.size() / result.size();
      Number total = inputs[i];
      for (std::size_t rank = 1; rank < ranks; ++rank)
        total = combine(total, inputs[rank * count + i], operation);
      outputs[i] = operation == ncclAvg ? Number(total / Number(ranks)) : total;
    }
  });
}

}  // namespace standin
