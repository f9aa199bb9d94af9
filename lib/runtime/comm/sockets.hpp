// The plain sockets with which the ranks find rank 0, before c10d's store is connected.
#pragma once

#include <chrono>
#include <string>

#include "process/system.hpp"

namespace accel::detail {

using Deadline = std::chrono::steady_clock::time_point;

inline constexpr const char* kLoopback = "127.0.0.1";

/// Returns a listening socket, on a free port if `port` is 0. The result is empty unless `host` is
/// a numeric address of this machine.
Fd listen_on_address(const std::string& host, int port);
int port_of(const Fd& socket);

/// Waits until something listens at the address, and returns false at the deadline. Call it before
/// creating c10d's store client, which sleeps for up to a second between its own attempts.
bool await_listener(const std::string& host, int port, Deadline deadline);

// Sends `port` to `listeners` other ranks on this machine. mpirun and srun set no MASTER_PORT, so
// rank 0 picks a free port and announces it through an abstract Unix socket named after the job.
void announce_port(int port, int listeners, Deadline deadline);
/// Returns the port that rank 0 announces, or 0 if none comes before the deadline.
int await_port(Deadline deadline);

}  // namespace accel::detail
