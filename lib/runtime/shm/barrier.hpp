#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "presence.hpp"

namespace accel::shm {

/// Neighbouring cache lines are fetched in pairs, so data of different writers stays this far
/// apart.
inline constexpr std::size_t kLineBytes = 128;

/// Where the ranks of one host wait for each other. What a rank wrote before `wait`, all can read
/// after it. Once a wait has failed on any rank the barrier is broken, and all name the same cause.
class Barrier {
 public:
  /// How much of the start of a segment it takes.
  static std::size_t bytes(int ranks);

  /// Every rank must have made its barrier before any waits: an absent one counts as dead.
  Barrier(const SharedMemory& segment, int rank, int ranks);

  /// Throws std::runtime_error if a peer has gone, or has not come within `timeout`.
  void wait(std::chrono::milliseconds timeout);

  /// Throws what `wait` would if the barrier is broken.
  void check() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Shared;
  struct Seat;
  struct Fault;

  bool is_open(std::uint32_t arrivals) const;
  bool spin(Clock::time_point until) const;
  void sleep(Clock::time_point start, std::chrono::milliseconds timeout);
  std::optional<int> dead_peer() const;
  std::optional<int> late_peer() const;
  void record(const Fault& fault);

  Shared* shared_;
  Seat* seats_;
  Presence presence_;
  int rank_;
  int ranks_;
  std::uint32_t round_ = 0;
};

}  // namespace accel::shm
