// A barrier in shared memory that detects dead and late ranks.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "liveness_lock.hpp"

namespace accel::shm {

/// Data written by different ranks stays this far apart. CPUs fetch 64-byte cache lines in pairs.
inline constexpr std::size_t kLineBytes = 128;

/// A barrier for the ranks of one machine. Whatever a rank wrote before `wait`, all ranks can read
/// after it. Once a wait has failed on any rank, the barrier stays broken, and all ranks report the
/// same cause.
class Barrier {
 public:
  /// Returns how many bytes the barrier uses at the start of the segment.
  static std::size_t bytes(int ranks);

  /// Every rank must construct its Barrier before any rank waits, or it is taken for dead.
  Barrier(const SharedMemory& segment, int rank, int ranks);

  /// Throws std::runtime_error if another rank has exited, or has not arrived within `timeout`.
  void wait(std::chrono::milliseconds timeout);

  /// Throws the same error as `wait` if the barrier is broken.
  void check() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Shared;
  struct RankState;
  struct Fault;

  bool is_open(std::uint32_t arrivals) const;
  bool spin(Clock::time_point until) const;
  void sleep(Clock::time_point start, std::chrono::milliseconds timeout);
  std::optional<int> dead_peer() const;
  std::optional<int> late_peer() const;
  void record(const Fault& fault);

  Shared* shared_;
  RankState* rank_states_;
  LivenessLock liveness_;
  int rank_;
  int ranks_;
  std::uint32_t round_ = 0;
};

}  // namespace accel::shm
