// Unix sockets with abstract names, which have the scope of a network namespace and leave no file.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "base/events.hpp"
#include "base/text.hpp"

namespace accel {

/// Empty if the name is taken.
Fd bind_abstract(const std::string& name);

/// A non-blocking connection. Empty if nobody listens there, or another user does.
Fd connect_abstract(const std::string& name);

/// The names that start with `prefix`, of sockets that listen.
text::Strings abstract_listeners(const std::string& prefix);

/// Accepts this user's connections, and closes those of others. If the name is taken, none come.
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
