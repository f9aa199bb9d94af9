#include "comm/sockets.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <climits>
#include <memory>
#include <thread>

namespace accel::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

template <typename Address>
sockaddr* generic(Address& address) {
  return reinterpret_cast<sockaddr*>(&address);
}

Fd open_socket(int family, int flags = 0) {
  return Fd(socket(family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
}

bool await_event(const Fd& socket, short event, Deadline deadline) {
  pollfd watched{.fd = socket.get(), .events = event};
  while (Clock::now() < deadline) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (poll(&watched, 1, std::clamp<long>(left.count(), 0, INT_MAX)) > 0) return true;
  }
  return false;
}

/// Repeats `attempt` until it returns true, or returns false at the deadline. Each pause is a
/// twentieth of the time waited so far, so a short wait ends promptly and a long one costs little.
template <typename Attempt>
bool retry_until(Deadline deadline, Attempt attempt) {
  const auto start = Clock::now();
  while (!attempt()) {
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::clamp<Clock::duration>((Clock::now() - start) / 20, 1ms, 1s));
  }
  return true;
}

bool accepts(const addrinfo& address, Deadline deadline) {
  const Fd probe = open_socket(address.ai_family, SOCK_NONBLOCK);
  if (connect(probe.get(), address.ai_addr, address.ai_addrlen) == 0) return true;
  if (errno != EINPROGRESS) return false;
  int error = -1;
  socklen_t size = sizeof error;
  if (await_event(probe, POLLOUT, std::min(deadline, Clock::now() + 5s))) {
    getsockopt(probe.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  }
  return error == 0;
}

/// Returns the address of the abstract Unix socket on which rank 0 announces its port. The name
/// comes from the user's and the job's ids, so all ranks on this machine compute the same one.
sockaddr_un job_address() {
  std::string job = variable("PMIX_NAMESPACE") + variable("PMI_KVSNAME");
  if (job.empty() && !variable("SLURM_STEP_ID").empty()) {
    job = variable("SLURM_JOB_ID") + "." + variable("SLURM_STEP_ID");
  }
  if (job.empty()) job = std::to_string(getppid());
  sockaddr_un address{.sun_family = AF_UNIX};
  const auto name = "accel-" + std::to_string(getuid()) + "-" + job;
  name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return address;
}

bool is_same_user(const Fd& connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

}  // namespace

Fd listen_on_address(const std::string& host, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) return {};
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  Fd listener = open_socket(found->ai_family);
  // The launcher reserves the port with a socket of its own. Both set SO_REUSEADDR, so both can
  // bind.
  const int on = 1;
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(listener.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    if (errno == EADDRNOTAVAIL) return {};
    throw_errno("rank 0 needs another MASTER_PORT: it cannot listen on " + std::to_string(port));
  }
  return listener;
}

int port_of(const Fd& socket) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  getsockname(socket.get(), generic(address), &size);
  return ntohs(address.sin_port);
}

bool await_listener(const std::string& host, int port, Deadline deadline) {
  return retry_until(deadline, [&] {
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) return false;
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
    while (found && !accepts(*found, deadline)) found = found->ai_next;
    return found != nullptr;
  });
}

void announce_port(int port, int listeners, Deadline deadline) {
  const Fd server = open_socket(AF_UNIX);
  auto address = job_address();
  if (bind(server.get(), generic(address), sizeof address) != 0 ||
      listen(server.get(), SOMAXCONN) != 0) {
    throw_errno("the ranks need MASTER_PORT, because rank 0 cannot tell them a port");
  }
  while (listeners > 0 && await_event(server, POLLIN, deadline)) {
    const Fd rank(accept4(server.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (is_same_user(rank) && send(rank.get(), &port, sizeof port, MSG_NOSIGNAL) > 0) --listeners;
  }
}

int await_port(Deadline deadline) {
  auto address = job_address();
  int port = 0;
  retry_until(deadline, [&] {
    const Fd server = open_socket(AF_UNIX);
    return connect(server.get(), generic(address), sizeof address) == 0 && is_same_user(server) &&
           await_event(server, POLLIN, deadline) && recv(server.get(), &port, sizeof port, 0) > 0;
  });
  return port;
}

}  // namespace accel::detail
