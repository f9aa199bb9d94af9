// How ranks find out that they share a host, and come to share a segment.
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

/// The ranks' existing way to talk. Both calls are collectives.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual Token broadcast_from_first(Token token) = 0;
  virtual bool all_agree(bool vote) = 0;
};

struct Request {
  int rank;
  int ranks;
  bool wanted;  ///< One rank that says no decides for all.
  std::chrono::milliseconds timeout;
};

struct Outcome {
  std::unique_ptr<Group> group;  ///< Set on every rank or on none.
  std::string problem;           ///< What failed on this rank. Being on another host is no failure.
};

/// Rank 0 listens on an abstract Unix socket with a random name, so only ranks on its host and in
/// its network namespace can reach it. If all do, it hands them the segment, and nobody of another
/// user. Every rank must call this. It throws only what `peers` throws.
Outcome handshake(Peers& peers, const Request& request);

}  // namespace accel::shm
