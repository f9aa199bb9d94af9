// The arithmetic of NCCL's reductions.
#pragma once

#include <nccl.h>

#include <cstddef>
#include <span>

namespace standin {

std::size_t size_of(ncclDataType_t type);

/// `parts` holds each rank's elements in turn, as many from each as `result` has room for.
void reduce(std::span<const std::byte> parts, std::span<std::byte> result, ncclDataType_t type,
            ncclRedOp_t operation);

}  // namespace standin
