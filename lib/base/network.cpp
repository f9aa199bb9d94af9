#include "base/network.hpp"

#include <ifaddrs.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/post.hpp>
#include <fmt/format.h>

#include "base/os/error.hpp"
#include "base/unix_socket.hpp"

namespace accel {
namespace {

using Endpoint = asio::ip::tcp::endpoint;

std::optional<Endpoint> parse(const std::string& address, int port = 0) {
  asio::error_code error;
  const auto number = asio::ip::make_address(address, error);
  if (error || text::contains(address, std::string_view("\0", 1))) return std::nullopt;
  return Endpoint(number, static_cast<std::uint16_t>(port));
}

Fd open_socket(const Endpoint& endpoint, int type) {
  return Fd(socket(endpoint.protocol().family(), type | SOCK_CLOEXEC, 0));
}

void set_option(const Fd& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

/// Returns a TCP socket bound to the address and port, or an empty Fd with errno set. `shared` sets
/// SO_REUSEADDR.
Fd bound_socket(const std::string& address, int port, bool shared) {
  const bool everywhere = address == kEveryAddress;
  const Endpoint endpoint = parse(everywhere ? "::" : address, port).value();
  Fd socket = open_socket(endpoint, SOCK_STREAM);
  if (!socket) return everywhere ? bound_socket("0.0.0.0", port, shared) : Fd();
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, shared);
  set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(socket.get(), endpoint.data(), endpoint.size()) != 0) socket.close();
  return socket;
}

Endpoint local_end(const Fd& socket) {
  Endpoint local;
  auto size = static_cast<socklen_t>(local.capacity());
  getsockname(socket.get(), local.data(), &size);
  return local;
}

void copy_address(const Endpoint& endpoint, void* to) {
  const auto copy = [to](const auto& bytes) { std::memcpy(to, bytes.data(), bytes.size()); };
  const asio::ip::address address = endpoint.address();
  address.is_v4() ? copy(address.to_v4().to_bytes()) : copy(address.to_v6().to_bytes());
}

}  // namespace

bool is_address(const std::string& text) { return parse(text).has_value(); }

bool is_loopback(const std::string& address) {
  const auto endpoint = parse(address);
  return endpoint && endpoint->address().is_loopback();
}

bool is_local(const std::string& address) {
  const auto endpoint = parse(address);
  if (!endpoint) return false;
  const Fd socket = open_socket(*endpoint, SOCK_DGRAM);
  return socket && bind(socket.get(), endpoint->data(), endpoint->size()) == 0;
}

std::optional<std::string> address_towards(const std::string& peer) {
  // Connecting a UDP socket sends nothing. It only makes the kernel choose a route and a local
  // address.
  const auto endpoint = parse(peer, 1);
  if (!endpoint) return std::nullopt;
  const Fd socket = open_socket(*endpoint, SOCK_DGRAM);
  if (connect(socket.get(), endpoint->data(), endpoint->size()) != 0) return std::nullopt;
  return local_end(socket).address().to_string();
}

std::optional<std::string> interface_of(const std::string& address) {
  const auto wanted = parse(address);
  ifaddrs* first = nullptr;
  if (!wanted || getifaddrs(&first) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (!entry->ifa_addr || entry->ifa_addr->sa_family != wanted->protocol().family()) continue;
    Endpoint found;
    std::memcpy(found.data(), entry->ifa_addr, wanted->size());
    const bool both_loopback = found.address().is_loopback() && wanted->address().is_loopback();
    if (both_loopback || found.address() == wanted->address()) return entry->ifa_name;
  }
  return std::nullopt;
}

bool has_interface(std::string_view prefix) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return false;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family == AF_INET || family == AF_INET6) && (entry->ifa_flags & IFF_RUNNING) != 0 &&
        std::string_view(entry->ifa_name).starts_with(prefix)) {
      return true;
    }
  }
  return false;
}

std::string endpoint_text(const std::string& host, int port) {
  return text::contains(host, ":") ? fmt::format("[{}]:{}", host, port)
                                   : fmt::format("{}:{}", host, port);
}

std::optional<ReservedPort> reserve_port(int number) {
  // Bind before setting SO_REUSEADDR, so that the bind fails if another job has reserved the port.
  Fd socket = bound_socket(kEveryAddress, number, /*shared=*/false);
  if (!socket && number != 0 && (errno == EADDRINUSE || errno == EACCES)) return std::nullopt;
  if (!socket) throw_errno("cannot reserve a port");
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  const int bound = local_end(socket).port();
  return ReservedPort{std::move(socket), bound};
}

Fd listen_on(const std::string& address, int port) {
  Fd socket = bound_socket(address, port, /*shared=*/true);
  if (socket && listen(socket.get(), SOMAXCONN) != 0) socket.close();
  return socket;
}

Fd claim_port(const std::string& address, int port) {
  return bind_abstract("accel-store " + endpoint_text(address, port));
}

std::optional<bool> is_established(const Connection& connection) {
  const auto local = parse(connection.local_address);
  const auto peer = parse(connection.peer_address);
  if (!local || !peer || local->protocol() != peer->protocol()) return std::nullopt;

  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header = {sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST};
  request.body.sdiag_family = local->protocol().family();
  request.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.body.id;
  id.idiag_sport = htons(connection.local_port);
  id.idiag_dport = htons(connection.peer_port);
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  copy_address(*local, id.idiag_src);
  copy_address(*peer, id.idiag_dst);

  struct {
    nlmsghdr header;
    union {
      inet_diag_msg socket;
      nlmsgerr failure;
    };
  } reply{};
  const Fd kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG));
  if (!kernel || send(kernel.get(), &request, sizeof request, 0) < 0 ||
      recv(kernel.get(), &reply, sizeof reply, 0) <= 0) {
    return std::nullopt;
  }
  if (reply.header.nlmsg_type != NLMSG_ERROR) return reply.socket.idiag_state == TCP_ESTABLISHED;
  return reply.failure.error == -ENOENT ? std::optional(false) : std::nullopt;
}

struct Resolver::State {
  explicit State(asio::io_context& io) : resolver(io) {}

  asio::ip::tcp::resolver resolver;
};

Resolver::Resolver(asio::io_context& io) : state_(std::make_shared<State>(io)) {}

void Resolver::resolve(const std::string& name, std::function<void(const text::Strings&)> then) {
  auto answer = [alive = std::weak_ptr(state_),
                 then = std::move(then)](const text::Strings& found) {
    if (!alive.expired()) then(found);
  };
  if (const auto endpoint = parse(name)) {
    asio::post(state_->resolver.get_executor(),
               [answer, address = endpoint->address().to_string()] { answer({address}); });
    return;
  }
  using asio::ip::tcp;
  try {
    state_->resolver.async_resolve(
        name, "0", tcp::resolver::numeric_service,
        [answer](const asio::error_code&, const tcp::resolver::results_type& results) {
          text::Strings found;
          for (const auto& each : results) found.push_back(each.endpoint().address().to_string());
          answer(found);
        });
  } catch (const std::system_error&) {
    // asio could not start its resolver thread, because the limit on processes is reached. Report
    // the name as unresolved.
    asio::post(state_->resolver.get_executor(), [answer] { answer({}); });
  }
}

}  // namespace accel
