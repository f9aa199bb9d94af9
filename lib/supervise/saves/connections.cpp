#include "supervise/saves/connections.hpp"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/os/fd.hpp"
#include "base/process_tree.hpp"
#include "base/text.hpp"
#include "supervise/saves/open_files.hpp"

namespace accel::supervise {
namespace {

Connection connection_in(nlmsghdr* message) {
  auto* socket = static_cast<inet_diag_msg*>(NLMSG_DATA(message));
  tcp_info info{};
  auto left = static_cast<int>(message->nlmsg_len - NLMSG_LENGTH(sizeof *socket));
  for (auto* part = reinterpret_cast<rtattr*>(socket + 1); RTA_OK(part, left);
       part = RTA_NEXT(part, left)) {
    if (part->rta_type == INET_DIAG_INFO)
      std::memcpy(&info, RTA_DATA(part), std::min<std::size_t>(sizeof info, RTA_PAYLOAD(part)));
  }
  const inet_diag_sockid& ends = socket->id;
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(socket->idiag_family, ends.idiag_dst, text.data(), text.size());
  const std::string address = text::replace_all(text.data(), "::ffff:", "");
  return {
      .address = address,
      .port = ntohs(ends.idiag_dport),
      .own_port = ntohs(ends.idiag_sport),
      .is_local = address.starts_with("127.") || std::ranges::equal(ends.idiag_src, ends.idiag_dst),
      .queued = socket->idiag_wqueue,
      .sent = info.tcpi_bytes_acked,
      .received = info.tcpi_bytes_received,
      .quiet_for = std::min(info.tcpi_last_data_sent, info.tcpi_last_data_recv) / 1e3,
      .awaits_reply = socket->idiag_wqueue > 0 || info.tcpi_bytes_received == 0 ||
                      info.tcpi_last_data_sent < info.tcpi_last_data_recv};
}

/// Adds the established TCP connections of one address family to `found`, by socket inode. This
/// uses sock_diag(7), because /proc does not count a connection's bytes.
void add_established(std::uint8_t family, std::map<ino_t, Connection>& found) {
  constexpr unsigned kEstablished = 1;
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{{.nlmsg_len = sizeof request,
             .nlmsg_type = SOCK_DIAG_BY_FAMILY,
             .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
            {.sdiag_family = family,
             .sdiag_protocol = IPPROTO_TCP,
             .idiag_ext = 1U << (INET_DIAG_INFO - 1),
             .idiag_states = 1U << kEstablished}};
  const Fd kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG));
  if (!kernel || send(kernel.get(), &request, sizeof request, 0) < 0) return;
  alignas(nlmsghdr) std::array<char, 32 << 10> reply;
  for (ssize_t left = 0; (left = recv(kernel.get(), reply.data(), reply.size(), 0)) > 0;) {
    for (auto* message = reinterpret_cast<nlmsghdr*>(reply.data()); NLMSG_OK(message, left);
         message = NLMSG_NEXT(message, left)) {
      if (message->nlmsg_type != SOCK_DIAG_BY_FAMILY) return;
      found[static_cast<inet_diag_msg*>(NLMSG_DATA(message))->idiag_inode] = connection_in(message);
    }
  }
}

/// True if the port is in the range that the kernel assigns automatically. Gloo and NCCL listen on
/// such ports, whereas storage servers have fixed ports.
bool is_ephemeral(int port) {
  static const text::Strings range = text::split(
      read_file("/proc/sys/net/ipv4/ip_local_port_range").value_or("32768 60999"), " \t\n");
  return range.size() == 2 && port >= text::to_integer(range[0]) &&
         port <= text::to_integer(range[1]);
}

}  // namespace

const Connection* Connections::find(ino_t socket) {
  if (!all_) {
    all_.emplace();
    add_established(AF_INET, *all_);
    add_established(AF_INET6, *all_);
  }
  const auto found = all_->find(socket);
  return found == all_->end() ? nullptr : &found->second;
}

bool Connections::leaves_job(const Connection& connection) {
  if (connection.port == store_port_) return false;
  if (!connection.is_local) return !is_ephemeral(connection.port);
  if (!ports_of_job_) {
    ports_of_job_.emplace();
    for (const pid_t process : tree_of(getpid())) {
      for (const ino_t socket : open_files_of(process).sockets) {
        if (const Connection* own = find(socket)) ports_of_job_->insert(own->own_port);
      }
    }
  }
  return !ports_of_job_->contains(connection.port);
}

}  // namespace accel::supervise
