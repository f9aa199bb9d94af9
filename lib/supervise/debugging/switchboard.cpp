#include "supervise/debugging/switchboard.hpp"

namespace accel::supervise {

Switchboard::Connection Switchboard::connect_viewer(Send send) {
  const auto viewer = viewers_.insert(viewers_.end(), std::move(send));
  return {this, [this, viewer](void*) { viewers_.erase(viewer); }};
}

Switchboard::Connection Switchboard::connect_prompts(protocol::Handler handler,
                                                     bool reaches_all_hosts) {
  prompts_ = std::move(handler);
  reaches_all_hosts_ = reaches_all_hosts;
  return {this, [this](void*) { prompts_ = nullptr; }};
}

bool Switchboard::deliver(const protocol::Envelope& message, const protocol::OnReply& reply) const {
  if (message.type != protocol::PromptCommand::kType && message.type != protocol::StopRank::kType)
    return false;
  prompts_ ? prompts_(message, reply) : reply(nullptr);
  return true;
}

void Switchboard::publish(const protocol::Envelope& message) {
  if (const auto state = protocol::unwrap<protocol::PromptState>(message)) {
    states_[state->id] = *state;
    if (state->phase == protocol::PromptState::Phase::ended) states_.erase(state->id);
  }
  for (const Send& send : viewers_) send(message);
}

protocol::AttachViewer::Reply Switchboard::overview() const {
  protocol::AttachViewer::Reply overview{reaches_all_hosts_};
  for (const auto& [id, state] : states_) overview.prompts.push_back(state);
  return overview;
}

}  // namespace accel::supervise
