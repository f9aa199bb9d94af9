// Carries the messages of pdb's prompts between this accel's viewers and the hosts, through ssh.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "supervise/debugging/switchboard.hpp"

namespace accel::remote {

class RemotePrompts {
 public:
  /// Returns the channel to each host, by the host's index. It is null for a host that has no ranks
  /// running.
  using Channels = std::function<std::vector<protocol::Channel*>()>;

  RemotePrompts(supervise::Switchboard& switchboard, Channels channels);

  /// Passes an event from a host on to the viewers, if it comes from a prompt.
  void handle(std::size_t host, const protocol::Envelope& event);
  /// Ends the prompts of a host whose connection has closed.
  void forget(std::size_t host);

 private:
  struct Known {
    std::size_t host = 0;
    protocol::PromptState state;
  };

  void send_to_hosts(const protocol::Envelope& message, const protocol::OnReply& reply) const;

  supervise::Switchboard& switchboard_;
  Channels channels_;
  std::map<std::string, Known> prompts_;
  supervise::Switchboard::Connection connection_;
};

}  // namespace accel::remote
