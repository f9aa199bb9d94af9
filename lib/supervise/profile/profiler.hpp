// Runs this machine's part of `accel profile`. It samples the stacks of the ranks and of their
// loader workers, has the ranks record their operators, and queues the replies for the command.
#pragma once

#include <memory>

#include "protocol/shared/profile.hpp"
#include "supervise/workers/attempt.hpp"

namespace accel::supervise {

/// The supervisor asks for each sample, so a loader worker is sampled from the moment it connects,
/// and its samples outlive it. A machine runs one profile at a time.
class Profiler {
 public:
  Profiler(asio::io_context& io, Attempt& attempt) : io_(io), attempt_(attempt) {}

  protocol::MachineProfile answer(const protocol::ProfileRanks& request);
  /// True while a rank runs torch's profiler, or exports its events. Both can look like a hang.
  bool may_pause_ranks() const;

 private:
  class Session;

  asio::io_context& io_;
  Attempt& attempt_;
  std::shared_ptr<Session> session_;
};

}  // namespace accel::supervise
