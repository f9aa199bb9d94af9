#include "supervise/control/address.hpp"

#include <unistd.h>

#include <algorithm>

#include <fmt/format.h>

#include "base/unix_socket.hpp"

namespace accel::supervise {
namespace {

std::string name_prefix() { return fmt::format("accel-job-{}-", geteuid()); }

}  // namespace

std::string ControlAddress::name() const { return fmt::format("{}{}-{}", name_prefix(), id, pid); }

std::vector<ControlAddress> find_control_sockets() {
  std::vector<ControlAddress> found;
  for (const std::string& name : abstract_listeners(name_prefix())) {
    const text::Strings parts = text::split(name.substr(name_prefix().size()), "-");
    const auto pid = parts.size() == 2 ? text::to_integer(parts[1]) : std::nullopt;
    // Any user can create a socket with such a name, so check who owns it.
    if (pid && is_own_listener(name, static_cast<pid_t>(*pid)))
      found.push_back({text::printable(parts[0]), static_cast<int>(*pid)});
  }
  std::ranges::sort(found, {}, &ControlAddress::pid);
  return found;
}

}  // namespace accel::supervise
