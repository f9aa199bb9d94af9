#include "base/unix_socket.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "base/os/error.hpp"

namespace accel {
namespace {

struct Opened {
  Fd socket;  ///< Empty if there is an error.
  int error = 0;
};

/// Opens a socket and calls `attach`, which is `bind` or `connect`, on it.
Opened open_at(const std::string& name, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  Fd opened(checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                    "cannot open a socket"));
  const socklen_t size = offsetof(sockaddr_un, sun_path) + 1 + length;
  if (attach(opened.get(), reinterpret_cast<sockaddr*>(&address), size) != 0)
    return {.error = errno};
  return {std::move(opened)};
}

/// Returns the pid of the process at the other end, or nullopt if that process belongs to another
/// user.
std::optional<pid_t> own_peer(const Fd& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  const bool known = getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
  return known && peer.uid == geteuid() ? std::optional(peer.pid) : std::nullopt;
}

}  // namespace

Fd bind_abstract(const std::string& name) { return open_at(name, bind).socket; }

Fd connect_abstract(const std::string& name) {
  Fd socket = open_at(name, connect).socket;
  return socket && own_peer(socket) ? std::move(socket) : Fd();
}

bool is_own_listener(const std::string& name, pid_t pid) {
  const auto [socket, error] = open_at(name, connect);
  if (error != EAGAIN) return socket && own_peer(socket);
  struct stat process{};
  return stat(("/proc/" + std::to_string(pid)).c_str(), &process) == 0 &&
         process.st_uid == geteuid();
}

text::Strings abstract_listeners(const std::string& prefix) {
  constexpr std::size_t kFlags = 3, kName = 7;
  constexpr std::string_view kListening = "00010000";
  text::Strings names;
  std::ifstream table("/proc/net/unix");
  for (std::string line; std::getline(table, line);) {
    if (!text::contains(line, " @" + prefix)) continue;
    const text::Strings fields = text::split(line, " ");
    if (fields.size() == kName + 1 && fields[kFlags] == kListening)
      names.push_back(fields[kName].substr(1));
  }
  return names;
}

bool send_all(int socket, std::string_view bytes, std::span<const int> descriptors) {
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  std::vector<char> control(CMSG_SPACE(descriptors.size_bytes()));
  if (!descriptors.empty()) {
    const cmsghdr header{CMSG_LEN(descriptors.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(control.data(), &header, sizeof header);
    std::memcpy(control.data() + CMSG_LEN(0), descriptors.data(), descriptors.size_bytes());
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }
  return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) == std::ssize(bytes);
}

UnixListener::UnixListener(asio::io_context& io, const std::string& name, OnPeer on_peer)
    : retry_(io), on_peer_(std::move(on_peer)) {
  Fd bound = bind_abstract(name);
  if (!bound || listen(bound.get(), SOMAXCONN) != 0) return;
  socket_.emplace(io, std::move(bound));
  await();
}

void UnixListener::await() {
  socket_->when_readable([this] {
    Fd socket(accept4(socket_->fd(), nullptr, nullptr, SOCK_CLOEXEC));
    // If accept fails for lack of descriptors, the connection stays pending. Retry after a second,
    // to avoid a busy loop.
    if (!socket && errno != EAGAIN) return retry_.start(1, [this] { await(); });
    await();
    if (const auto peer = socket ? own_peer(socket) : std::nullopt)
      on_peer_(std::move(socket), *peer);
  });
}

}  // namespace accel
