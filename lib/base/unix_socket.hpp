// Unix sockets with abstract names. Such a name creates no file, and is visible throughout one
// network namespace.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/events.hpp"
#include "base/text.hpp"

namespace accel {

/// Returns a socket bound to `name`, or an empty Fd if the name is taken.
Fd bind_abstract(const std::string& name);

/// Returns a non-blocking connection to `name`. The Fd is empty if nobody listens there, or if the
/// listener belongs to another user.
Fd connect_abstract(const std::string& name);

/// True if this user listens at `name`. A frozen listener's queue of connections fills up, and the
/// kernel then does not tell who owns it. In that case the owner of process `pid` decides.
bool is_own_listener(const std::string& name, pid_t pid);

/// Returns the names of all listening sockets that start with `prefix`.
text::Strings abstract_listeners(const std::string& prefix);

/// Sends `bytes`, and copies of `descriptors`, without blocking. Returns true only if the socket
/// took all the bytes.
bool send_all(int socket, std::string_view bytes, std::span<const int> descriptors = {});

/// Accepts connections from this user's processes, and closes those from other users. If the name
/// is already taken, the listener never gets a connection.
class UnixListener {
 public:
  using OnPeer = std::function<void(Fd socket, pid_t peer)>;

  UnixListener(asio::io_context& io, const std::string& name, OnPeer on_peer);

 private:
  void await();

  std::optional<Watch> socket_;
  Timer retry_;
  OnPeer on_peer_;
};

}  // namespace accel
