// Finds out whether all ranks are on one machine, and if so gives them a shared memory segment.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "group.hpp"

namespace accel::shm {

/// Random bytes that name rank 0's socket.
using Token = std::array<std::uint8_t, 16>;

/// The two collectives that `handshake` needs to set up shared memory: a broadcast from rank 0, and
/// a vote that is true only if all ranks pass true. The runtime implements them with Gloo.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual Token broadcast_from_first(Token token) = 0;
  virtual bool all_agree(bool vote) = 0;
};

struct Request {
  int rank;
  int ranks;
  bool wanted;  ///< If this is false on any rank, no rank uses shared memory.
  std::chrono::milliseconds timeout;
};

struct Outcome {
  std::unique_ptr<Group> group;  ///< Set on every rank or on none.
  std::string problem;  ///< What failed on this rank. Being on another machine is not a failure.
};

/// Sets up a Group if all ranks can share memory. Every rank must call this, and it throws only
/// what `peers` throws.
///
/// Rank 0 listens on an abstract Unix socket with a random name, which only ranks on its machine
/// and in its network namespace can reach. If all ranks connect, rank 0 sends them the segment.
/// Processes of other users get nothing.
Outcome handshake(Peers& peers, const Request& request);

}  // namespace accel::shm
