// Moves the tensors of a checkpoint's file between the ranks and rank 0's disk, piece by piece.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include <accel/checkpoints.hpp>

#include "checkpoint/safetensors.hpp"
#include "comm/group.hpp"
#include "optim/split.hpp"

namespace accel::detail {

/// Returns the prefix of a rank's own tensors in a file: "rank3" for keys such as "rank3/cpu".
std::string rank_key(int rank);

// A callback that appends bytes to the file. It is called on rank 0 only, and must not throw.
using Write = std::function<void(std::string_view)>;
/// Writes every rank's own `state` into one file. All ranks must call it.
void write_per_rank(Group& group, const StateDict& state, const Write& write);
/// Writes rank 0's `state`, except that the tensors in `splits` are assembled from the slices of
/// all ranks. All ranks must call it.
void write_shared(Group& group, const StateDict& state, const Splits& splits, const Write& write);

/// Fills `targets`, the tensors of the file that this rank wants; all ranks must call it. A tensor
/// that is in `splits` gets only this rank's slice. `read` is called on rank 0 only, with an offset
/// from the end of the header, and must not throw.
void read_into(Group& group, const Header& header, const StateDict& targets, const Splits& splits,
               const std::function<void(std::int64_t offset, const at::Tensor& bytes)>& read);

}  // namespace accel::detail
