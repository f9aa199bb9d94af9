// A file's tensors on their way between the ranks and rank 0's disk, one piece at a time.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include <accel/checkpoints.hpp>

#include "checkpoint/safetensors.hpp"
#include "comm/group.hpp"
#include "optim/split.hpp"

namespace accel::detail {

/// Where a rank's own tensors stand in a file: before each name go this and a slash.
std::string rank_key(int rank);

// Every rank calls one of these two, and on rank 0 `write` gets the file's bytes. It must not
// throw.
using Write = std::function<void(std::string_view)>;
/// Every rank's `state`.
void write_per_rank(Group& group, const StateDict& state, const Write& write);
/// Rank 0's `state`, with the tensors of `splits` put together from every rank's slice.
void write_shared(Group& group, const StateDict& state, const Splits& splits, const Write& write);

/// Fills `targets`, a rank's choice of the header's tensors: whole, or its slice of those in
/// `splits`. `read` is called on rank 0, for bytes after the header, and must not throw.
void read_into(Group& group, const Header& header, const StateDict& targets, const Splits& splits,
               const std::function<void(std::int64_t offset, const at::Tensor& bytes)>& read);

}  // namespace accel::detail
