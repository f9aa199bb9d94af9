// Unix sockets with abstract names, which have the scope of a network namespace and leave no file.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <span>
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

/// Sends the bytes, with copies of the descriptors, without waiting. False unless all were taken.
bool send_whole(int socket, std::string_view bytes, std::span<const int> descriptors = {});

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
