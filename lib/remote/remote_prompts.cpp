#include "remote/remote_prompts.hpp"

#include <algorithm>

#include "protocol/collect.hpp"

namespace accel::remote {

using protocol::PromptState;

RemotePrompts::RemotePrompts(supervise::Switchboard& switchboard, Channels channels)
    : switchboard_(switchboard),
      channels_(std::move(channels)),
      connection_(switchboard.connect_prompts(std::bind_front(&RemotePrompts::send_to_hosts, this),
                                              /*reaches_all_hosts=*/true)) {}

void RemotePrompts::handle(std::size_t host, const protocol::Envelope& event) {
  if (const auto state = protocol::unwrap<PromptState>(event)) {
    prompts_[state->id] = {host, *state};
    if (state->phase == PromptState::Phase::ended) prompts_.erase(state->id);
  } else if (event.type != protocol::PromptOutput::kType &&
             event.type != protocol::RankIsGone::kType) {
    return;
  }
  switchboard_.publish(event);
}

void RemotePrompts::forget(std::size_t host) {
  for (auto [id, known] : std::map(prompts_)) {
    if (known.host != host) continue;
    known.state.phase = PromptState::Phase::ended;
    handle(host, wrap(known.state));
  }
}

void RemotePrompts::send_to_hosts(const protocol::Envelope& message,
                                  const protocol::OnReply& reply) const {
  constexpr double kTimeToAnswer = 5;
  std::vector<protocol::Channel*> channels = channels_();
  const auto command = protocol::unwrap<protocol::PromptCommand>(message);
  if (command && prompts_.contains(command->prompt))
    channels = {channels.at(prompts_.at(command->prompt).host)};
  std::erase(channels, nullptr);
  if (command) {
    for (protocol::Channel* channel : channels) channel->send(wrap(*command));
    return reply(nullptr);
  }
  // Only the host that has the rank gives a reply that is not null.
  const auto take = protocol::collect<protocol::Json>(channels.size(), [reply](const auto& bodies) {
    const auto found = std::ranges::find_if_not(bodies, &protocol::Json::is_null);
    reply(found == bodies.end() ? protocol::Json() : *found);
  });
  for (std::size_t index = 0; protocol::Channel* channel : channels)
    channel->request(message, kTimeToAnswer, std::bind_front(take, index++));
}

}  // namespace accel::remote
