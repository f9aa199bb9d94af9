#include "supervise/debugging/server.hpp"

namespace accel::supervise {

void DebugServer::listen_at(const ControlAddress& address) {
  listener_.emplace(io_, debug_socket_name(address),
                    [this](Fd socket, pid_t) { accept(std::move(socket)); });
}

void DebugServer::accept(Fd socket) {
  const auto client = clients_.emplace(clients_.end());
  // Closing the socket is how a client detaches, so one that is killed detaches too.
  const auto detach = [this, client] {
    const protocol::PromptCommand leave{protocol::PromptCommand::Kind::leave, client->viewer};
    clients_.erase(client);
    if (!leave.viewer.empty()) switchboard_.deliver(wrap(leave), [](const auto&) {});
  };
  client->channel.emplace(io_, std::move(socket), kLongestDebugLine,
                          std::bind_front(&DebugServer::handle, this, std::ref(*client)), detach);
}

void DebugServer::handle(Client& client, const protocol::Envelope& message,
                         const protocol::OnReply& reply) {
  if (const auto attach = protocol::unwrap<protocol::AttachViewer>(message)) {
    client.viewer = attach->viewer;
    client.connection = switchboard_.connect_viewer(
        [&client](const protocol::Envelope& event) { client.channel->send(event); });
    reply(switchboard_.overview());
  } else if (!switchboard_.deliver(message, reply)) {
    reply(nullptr);
  }
}

}  // namespace accel::supervise
