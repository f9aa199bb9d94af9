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
  std::string address;  ///< Of the other end, as is `port`.
  int port = 0;
  int own_port = 0;
  bool is_local = false;     ///< Whether the other end is on this machine.
  std::uint64_t queued = 0;  ///< Bytes that the other end has yet to acknowledge.
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  double quiet_for = 0;       ///< Seconds since data last went either way.
  bool awaits_reply = false;  ///< Whether this end was the last to send.
};

/// This machine's established connections at one moment. The kernel is asked on first use.
class Connections {
 public:
  /// `store_port` is the attempt's MASTER_PORT, or 0.
  explicit Connections(int store_port = 0) : store_port_(store_port) {}

  /// Null if the socket is no established TCP connection.
  const Connection* find(ino_t socket);
  /// False for a connection to another rank, to the store or to another process of this job.
  bool leaves_job(const Connection& connection);

 private:
  int store_port_;
  std::optional<std::map<ino_t, Connection>> all_;
  std::optional<std::set<int>> ports_of_job_;
};

}  // namespace accel::supervise
