#include "handshake.hpp"

#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <stdexcept>

namespace accel::shm {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

Fd make_socket() { return Fd(checked(::socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0), "socket")); }

/// The address of a Unix socket in the abstract namespace, which leaves no file behind.
class Address {
 public:
  explicit Address(const Token& token) {
    std::string name("\0accel-shm-", 11);
    for (const std::uint8_t byte : token) {
      name += "0123456789abcdef"[byte >> 4];
      name += "0123456789abcdef"[byte & 15];
    }
    address_.sun_family = AF_UNIX;
    size_ = offsetof(sockaddr_un, sun_path) + name.copy(address_.sun_path, name.size());
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t size() const { return size_; }

 private:
  sockaddr_un address_{};
  socklen_t size_;
};

/// A message of one byte, with room to pass one file descriptor (SCM_RIGHTS).
struct DescriptorMessage {
  DescriptorMessage() {
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof control;
  }
  DescriptorMessage(const DescriptorMessage&) = delete;

  char byte = 0;
  iovec body{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
  msghdr header{};
};

bool is_same_user(const Fd& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  checked(::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size), "getsockopt");
  return peer.uid == ::geteuid();
}

Fd listen_on(const Token& token) {
  Fd socket = make_socket();
  const Address address(token);
  checked(::bind(socket.get(), address.get(), address.size()), "bind");
  checked(::listen(socket.get(), SOMAXCONN), "listen");
  return socket;
}

/// Connects to rank 0's socket. Returns an empty Fd if nothing on this machine listens there.
Fd connect_to(const Token& token) {
  Fd socket = make_socket();
  const Address address(token);
  const int result = ::connect(socket.get(), address.get(), address.size());
  if (result < 0 && errno == ECONNREFUSED) return {};
  checked(result, "connect");
  if (!is_same_user(socket)) throw std::runtime_error("rank 0 runs as another user");
  return socket;
}

/// Sends the shared memory's file descriptor to every rank in the listener's queue; all have
/// connected by now. Errors are ignored: a rank that gets no descriptor reports that at the end of
/// `handshake`, and then no rank uses shared memory.
void send_segment(const Fd& listener, int memory) {
  while (const Fd peer{::accept4(listener.get(), nullptr, nullptr, kSocketFlags)}) {
    if (!is_same_user(peer)) continue;
    DescriptorMessage message;
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof memory);
    std::memcpy(CMSG_DATA(rights), &memory, sizeof memory);
    ::sendmsg(peer.get(), &message.header, MSG_NOSIGNAL);
  }
}

Fd receive(const Fd& socket, std::chrono::milliseconds timeout) {
  pollfd readable{socket.get(), POLLIN, 0};
  const int limit = std::clamp<std::int64_t>(timeout.count(), 0, INT_MAX);
  checked(TEMP_FAILURE_RETRY(::poll(&readable, 1, limit)), "poll");

  DescriptorMessage message;
  const bool came = ::recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC) > 0;
  const cmsghdr* rights = came ? CMSG_FIRSTHDR(&message.header) : nullptr;
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) {
    throw std::runtime_error("no memory came from rank 0");
  }
  int memory = -1;
  std::memcpy(&memory, CMSG_DATA(rights), sizeof memory);
  return Fd(memory);
}

}  // namespace

Outcome handshake(Peers& peers, const Request& request) {
  const bool first = request.rank == 0;
  const bool wanted = request.wanted && request.ranks <= Group::kMaxRanks;
  Outcome outcome;
  // Record errors instead of throwing: a rank whose step fails must still call `peers.all_agree`,
  // or the other ranks would wait for it there.
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const std::exception& error) {
      outcome.problem = error.what();
    }
  };

  Token token{};
  Fd socket;
  if (wanted && first) {
    attempt([&] {
      checked(::getrandom(token.data(), token.size(), 0), "getrandom");
      socket = listen_on(token);
    });
  }
  token = peers.broadcast_from_first(token);
  if (wanted && !first && token != Token{}) attempt([&] { socket = connect_to(token); });
  if (!peers.all_agree(static_cast<bool>(socket))) return outcome;

  attempt([&] {
    // The socket closes even if this step throws, which wakes the ranks that wait on it.
    const Fd link = std::move(socket);
    const std::size_t bytes = Group::bytes(request.ranks);
    auto segment = first ? std::make_shared<SharedMemory>(bytes)
                         : std::make_shared<SharedMemory>(receive(link, request.timeout));
    if (segment->size() != bytes)
      throw std::runtime_error("the ranks run different versions of accel");
    if (first) send_segment(link, segment->descriptor());
    outcome.group = std::make_unique<Group>(std::move(segment), request.rank, request.ranks);
  });
  if (!peers.all_agree(outcome.group != nullptr)) outcome.group.reset();
  return outcome;
}

}  // namespace accel::shm
