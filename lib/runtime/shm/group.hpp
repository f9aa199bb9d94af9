// The all-reduce algorithm for ranks that share a memory segment.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <vector>

#include "barrier.hpp"
#include "kernels.hpp"
#include "liveness_lock.hpp"

namespace accel::shm {

/// The arguments of an all-reduce, which must be the same on all ranks.
struct Call {
  std::size_t count;
  Type type;
  Op op;

  bool operator==(const Call&) const = default;
};

/// One rank's end of the all-reduce. Data moves in rounds of one cache-sized piece each. Every rank
/// has two buffers and alternates between them, so that it can fill one while slower ranks still
/// read the other. Only one thread at a time may use a Group.
class Group {
 public:
  static constexpr int kMaxRanks = 1024;

  /// Returns how much shared memory `ranks` ranks need: under 33 MiB, however large the tensors
  /// are.
  static std::size_t bytes(int ranks);

  Group(std::shared_ptr<const SharedMemory> segment, int rank, int ranks);

  /// Replaces `data` by the reduction of all ranks' data. The terms are combined in rank order, so
  /// all ranks get the same bits.
  ///
  /// Throws std::runtime_error if another rank has exited or does not arrive within `timeout`. Also
  /// throws if the ranks' calls differ; then `data` is unchanged and the group is still usable.
  void all_reduce(void* data, const Call& call, std::chrono::milliseconds timeout);

 private:
  struct Buffer;
  struct Round;

  Buffer& buffer(int rank) const;
  void reduce_whole(const Round& round);
  void reduce_by_slices(const Round& round);
  void wait_and_compare_calls(const Round& round);

  std::shared_ptr<const SharedMemory> segment_;
  Barrier barrier_;
  int rank_;
  int ranks_;
  std::size_t piece_bytes_;
  int turn_ = 0;  ///< Which of its two buffers every rank is using: 0 or 1.
  /// Where each rank's data for the current reduction is. A member, so `all_reduce` need not
  /// allocate.
  std::vector<const std::byte*> inputs_;
};

}  // namespace accel::shm
