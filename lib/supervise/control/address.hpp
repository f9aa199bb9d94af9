// The names of the control sockets, on which jobs answer `accel ps`, `status`, `stop` and the like.
//
// A name is abstract, so it vanishes with its process and leaves nothing stale. Such a socket has
// no permissions, so each end checks that the other belongs to the same user.
#pragma once

#include <string>
#include <vector>

namespace accel::supervise {

struct ControlAddress {
  std::string id;  ///< The job's id.
  int pid = 0;     ///< The pid of the launcher, since one job may have several on a machine.

  std::string name() const;
  bool operator==(const ControlAddress&) const = default;
};

/// Returns the sockets of this user's launchers in this network namespace.
std::vector<ControlAddress> find_control_sockets();

}  // namespace accel::supervise
