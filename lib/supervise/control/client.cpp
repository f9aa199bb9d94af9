#include "supervise/control/client.hpp"

#include <poll.h>
#include <unistd.h>

#include <array>

#include "base/unix_socket.hpp"
#include "protocol/texts.hpp"

namespace accel::supervise {

std::optional<protocol::AskMachines::Reply> ask_launcher(const ControlAddress& address,
                                                         const protocol::AskMachines& request) {
  constexpr std::size_t kLongestReply = 256 << 20, kLongestText = 2 << 20;
  constexpr double kTimeToGather = 3;
  const double deadline = now() + request.timeout + (request.everywhere ? kTimeToGather : 0);
  const Fd socket = connect_abstract(address.name());
  if (!socket || !send_all(socket.get(), encode(wrap(request, /*id=*/1)) + "\n"))
    return std::nullopt;
  std::string line;
  std::array<char, 64 << 10> chunk;
  while (!line.ends_with('\n')) {
    if (now() > deadline || line.size() > kLongestReply) return std::nullopt;
    pollfd readable{socket.get(), POLLIN};
    if (poll(&readable, 1, 100) <= 0) continue;
    const ssize_t got = read(socket.get(), chunk.data(), chunk.size());
    if (got <= 0) return std::nullopt;
    line.append(chunk.data(), got);
  }
  const protocol::Json body = protocol::decode(line).value_or(protocol::Envelope{}).body;
  return protocol::from_body<protocol::AskMachines::Reply>(protocol::printable(body, kLongestText));
}

}  // namespace accel::supervise
