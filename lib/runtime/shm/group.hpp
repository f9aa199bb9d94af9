#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <vector>

#include "barrier.hpp"
#include "kernels.hpp"
#include "presence.hpp"

namespace accel::shm {

/// What all ranks of one all-reduce must agree on.
struct Call {
  std::size_t count;
  Type type;
  Op op;

  bool operator==(const Call&) const = default;
};

/// One rank's end of the all-reduce among ranks that share a segment. Data moves in rounds, one
/// cache-sized piece each. Every rank has two lanes and uses them in turn, so that it can fill one
/// while slower ranks still read the other. For one thread at a time.
class Group {
 public:
  static constexpr int kMaxRanks = 1024;

  /// The size of the segment, whatever the size of the tensors: under 33 MiB.
  static std::size_t bytes(int ranks);

  Group(std::shared_ptr<const SharedMemory> segment, int rank, int ranks);

  /// Replaces `data` by the reduction, in rank order, of every rank's: all get the same bits.
  /// Throws std::runtime_error if the ranks' calls differ, which leaves `data` as it was and the
  /// group usable, or if a peer has gone or keeps this rank waiting for `timeout`.
  void all_reduce(void* data, const Call& call, std::chrono::milliseconds timeout);

 private:
  struct Lane;
  struct Round;

  Lane& lane(int rank) const;
  void reduce_whole(const Round& round);
  void reduce_by_slices(const Round& round);
  void meet(const Round& round);

  std::shared_ptr<const SharedMemory> segment_;
  Barrier barrier_;
  int rank_;
  int ranks_;
  std::size_t piece_bytes_;
  int turn_ = 0;                          ///< Which of its two lanes every rank is using.
  std::vector<const std::byte*> inputs_;  ///< Kept so that a call allocates nothing.
};

}  // namespace accel::shm
