// The TCP connections through which a process of the job may be uploading.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

namespace accel::supervise {

struct Connection {
  std::string address;  ///< The peer's address.
  int port = 0;         ///< The peer's port.
  int own_port = 0;
  bool is_local = false;     ///< True if the peer is on this machine.
  std::uint64_t queued = 0;  ///< Bytes that the peer has not yet acknowledged.
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  double quiet_for = 0;       ///< Seconds since data was last sent or received.
  bool awaits_reply = false;  ///< True if this end was the last to send data.
};

/// A snapshot of this machine's established TCP connections, which is taken on first use.
class Connections {
 public:
  /// `store_port` is the attempt's MASTER_PORT, or 0.
  explicit Connections(int store_port = 0) : store_port_(store_port) {}

  /// Returns the connection of the socket with this inode, or null if the socket is not an
  /// established TCP connection.
  const Connection* find(ino_t socket);
  /// True if the peer is outside the job: not a rank, the store or another of the job's processes.
  bool leaves_job(const Connection& connection);

 private:
  int store_port_;
  std::optional<std::map<ino_t, Connection>> all_;
  std::optional<std::set<int>> ports_of_job_;
};

}  // namespace accel::supervise
