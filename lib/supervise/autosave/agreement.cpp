#include "supervise/autosave/agreement.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "protocol/shared/autosave.hpp"

namespace accel::supervise {
namespace {

/// A rank cannot answer while one long call holds the GIL, as torch.save may.
constexpr double kTimeForRanks = 20;
constexpr double kTimeForMachines = kTimeForRanks + 5;

std::optional<protocol::SavePoint> furthest_point(
    const std::vector<protocol::MachineReply>& machines, int world_size) {
  using RankReplies = protocol::AskRanks::Reply;
  std::vector<protocol::SavePoint> points;
  for (const protocol::MachineReply& machine : machines) {
    for (const auto& rank :
         protocol::from_body<RankReplies>(machine.body).value_or(RankReplies{})) {
      if (const auto reply = protocol::from_body<protocol::Hold::Reply>(rank.body))
        points.push_back(reply->passed);
    }
  }
  log::debug("{} of {} ranks are ready to save", points.size(), world_size);
  return std::ssize(points) == world_size ? std::optional(std::ranges::max(points)) : std::nullopt;
}

}  // namespace

void agree_on_save(const AskMachines& ask_all, int world_size, const std::string& reason) {
  const auto ask_ranks = [ask_all](const auto& request, const protocol::OnMachineReplies& then) {
    ask_all(wrap(protocol::AskRanks{.request = wrap(request), .timeout = kTimeForRanks}),
            kTimeForMachines, then);
  };
  const std::string round = text::random_token();
  ask_ranks(protocol::Hold{round}, [=](const std::vector<protocol::MachineReply>& machines) {
    ask_ranks(protocol::SaveAfter{round, furthest_point(machines, world_size), reason},
              [](const auto& /*replies*/) {});
  });
}

}  // namespace accel::supervise
