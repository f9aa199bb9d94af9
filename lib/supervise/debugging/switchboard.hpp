// Passes the messages of protocol/debugging.hpp between a launcher's prompts and their viewers.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>

#include "protocol/channel.hpp"
#include "protocol/debugging.hpp"

namespace accel::supervise {

/// The prompts are those of this machine's ranks, or those of the hosts that this accel reaches
/// through ssh. On such a host, the ssh connection stands in for the viewers at its other end.
class Switchboard {
 public:
  using Send = std::function<void(const protocol::Envelope&)>;
  /// Keeps a viewer or the prompts connected until it is destroyed.
  using Connection = std::shared_ptr<void>;

  /// `send` gets everything that the prompts publish.
  [[nodiscard]] Connection connect_viewer(Send send);
  /// `handler` gets the viewers' PromptCommands and StopRank requests.
  [[nodiscard]] Connection connect_prompts(protocol::Handler handler, bool reaches_all_hosts);

  /// Passes a viewer's message on to the prompts. Returns false if it is not meant for them.
  bool deliver(const protocol::Envelope& message, const protocol::OnReply& reply) const;
  /// Passes a prompt's message on to all viewers.
  void publish(const protocol::Envelope& message);

  /// Returns what a new viewer needs to know.
  protocol::AttachViewer::Reply overview() const;

 private:
  std::list<Send> viewers_;
  protocol::Handler prompts_;
  bool reaches_all_hosts_ = false;
  std::map<std::string, protocol::PromptState> states_;
};

}  // namespace accel::supervise
