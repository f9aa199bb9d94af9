#include "base/port.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include "base/os/error.hpp"

namespace accel {
namespace {

union Address {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

void set_option(const Fd& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

}  // namespace

std::optional<ReservedPort> reserve_port(int number) {
  // The store binds the wildcard address of both families, so the port must be free in both.
  Address address{.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(number)}};
  socklen_t size = sizeof address.v6;
  Fd socket(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (socket) {
    set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  } else {
    address.v4 = {.sin_family = AF_INET, .sin_port = htons(number)};
    size = sizeof address.v4;
    socket = Fd(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  }
  if (!socket) throw_errno("cannot open a socket");

  // Binding before SO_REUSEADDR is set makes another job's reservation count as in use.
  if (bind(socket.get(), &address.any, size) != 0) {
    if (number != 0 && (errno == EADDRINUSE || errno == EACCES)) return std::nullopt;
    throw_errno("cannot reserve a port");
  }
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  getsockname(socket.get(), &address.any, &size);
  const int bound = ntohs(size == sizeof address.v4 ? address.v4.sin_port : address.v6.sin6_port);
  return ReservedPort{std::move(socket), bound};
}

}  // namespace accel
