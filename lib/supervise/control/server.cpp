#include "supervise/control/server.hpp"

namespace accel::supervise {

ControlServer::ControlServer(asio::io_context& io, const ControlAddress& address,
                             protocol::Handler handler)
    : io_(io), handler_(std::move(handler)) {
  listen_at(address);
}

void ControlServer::listen_at(const ControlAddress& address) {
  listener_.emplace(io_, address.name(), [this](Fd socket, pid_t) { accept(std::move(socket)); });
}

void ControlServer::accept(Fd socket) {
  constexpr std::size_t kMostClients = 32, kLongestRequest = 4096;
  constexpr double kLongestVisit = 15;
  if (clients_.size() == kMostClients) clients_.pop_front();
  const auto client = clients_.emplace(clients_.end(), Timer(io_));
  const auto remove = [this, client] { clients_.erase(client); };
  client->deadline.start(kLongestVisit, remove);
  client->channel.emplace(io_, std::move(socket), kLongestRequest, handler_, remove);
}

}  // namespace accel::supervise
