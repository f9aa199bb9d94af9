#include "rendezvous/coordinator/coordinator.hpp"

#include <algorithm>
#include <concepts>
#include <utility>

#include "rendezvous/coordinator/membership.hpp"
#include "rendezvous/store/keys.hpp"

namespace accel::rendezvous {
namespace {

using Phase = CoordinatedJob::Phase;

template <typename Message, typename... Kinds>
concept OneOf = (std::same_as<Message, Kinds> || ...);

}  // namespace

Coordinator::Coordinator(const Join& host, const std::string& host_token, double heartbeat_timeout,
                         Broadcaster::Put put, AttemptStarter::HasClosed has_closed,
                         const std::optional<AttemptFile::Entry>& earlier)
    : job_{host, host_token, heartbeat_timeout, Broadcaster(std::move(put))},
      starter_(job_, attempt_, std::move(has_closed)),
      departures_(job_, attempt_, std::bind_front(&Coordinator::receive, this)) {
  job_.round.job_id = host.job_id;
  if (earlier) {
    // Hold the first attempt back while ranks that the previous store on this machine started may
    // still run elsewhere. That store's host need not be waited for: it held this machine's port,
    // so it has either died with its ranks or is this launcher.
    job_.fence.inherit(earlier->round, heartbeat_timeout - earlier->age, /*host_until=*/0);
    earlier_ = earlier->round;
  }
  admissions_.handle(host_token, host);
  job_.broadcaster.put(key::kGreeting,
                       Greeting{protocol::kRendezvousVersion, host_token, name_of(host)});
}

template <typename Message>
void Coordinator::dispatch(Launcher& sender, const Message& message) {
  if constexpr (OneOf<Message, Leave, Disconnected>) {
    return departures_.handle(sender, message);
  }
  admissions_.reject_duplicate(sender);  // Any other message proves that the sender is alive.
  if constexpr (OneOf<Message, KeepAlive>) {
    sender.next_broadcast = std::max(sender.next_broadcast, message.next_broadcast);
  } else if constexpr (OneOf<Message, Offer>) {
    starter_.handle(sender, message);
  } else if constexpr (OneOf<Message, Notice, PeerRequest, OutcomeShared, Concluded>) {
    attempt_.handle(sender, message);
  } else if constexpr (OneOf<Message, Judged>) {
    if (attempt_.handle(sender, message)) starter_.restart_wait();
  }
}

void Coordinator::receive(const StoreMessage& message) {
  Launcher* sender = job_.launchers.find(message.from);
  const auto* join = std::get_if<Join>(&message.body);
  if (!sender) {
    if (join) admissions_.handle(message.from, *join);
    return;
  }
  sender->last_seen = job_.now;
  // Update the Join of the launcher that hosts the store. The constructor recorded it before that
  // launcher knew its own addresses.
  if (join && message.from == job_.host_token) sender->join = *join;
  std::visit([&](const auto& body) { dispatch(*sender, body); }, message.body);
}

void Coordinator::advance(double seconds) {
  job_.now += seconds;
  departures_.remove_silent();
  if (job_.phase == Phase::running) attempt_.take_in_arrivals();
  if (job_.phase == Phase::rendezvous) starter_.try_to_start();
  job_.broadcaster.flush_changes();
  if (job_.phase == Phase::rendezvous) starter_.keep_waiting();
}

bool Coordinator::deserted() const {
  return job_.launchers.size() == 0 && !admissions_.awaits_latecomers();
}

std::optional<Round> Coordinator::unfinished() const {
  const auto has_ranks = [](const Launcher& each) { return each.ranks.has_value(); };
  const bool ranks_may_run =
      job_.now < job_.fence.until() || std::ranges::any_of(job_.launchers, has_ranks);
  if (job_.aborted_at || !ranks_may_run) return std::nullopt;
  const bool earlier_is_newer =
      earlier_ && !job_.has_started_attempt && earlier_->attempt > job_.round.attempt;
  return earlier_is_newer ? earlier_ : job_.round;
}

bool Coordinator::misses_machines() const {
  const auto is_overdue = [this](const Launcher& each) {
    return each.ranks && job_.now - each.last_seen >= job_.heartbeat_timeout / 2;
  };
  return job_.now < job_.fence.until() || std::ranges::any_of(job_.launchers, is_overdue);
}

text::Strings Coordinator::take_obsolete_keys() {
  // The last broadcast always stays, because it may have to tell a latecomer why the job has ended.
  std::int64_t first_unread = job_.broadcaster.count() - 1;
  for (const Launcher& each : job_.launchers)
    first_unread = std::min(first_unread, each.next_broadcast);
  return job_.broadcaster.take_obsolete_keys(first_unread);
}

}  // namespace accel::rendezvous
