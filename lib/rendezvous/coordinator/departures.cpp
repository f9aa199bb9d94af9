#include "rendezvous/coordinator/departures.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "rendezvous/store/keys.hpp"

namespace accel::rendezvous {

using Phase = CoordinatedJob::Phase;

void Departures::handle(Launcher& sender, const Leave& leave) {
  const bool is_spare = job_.has_begun() && !job_.is_member(sender);
  const bool replaceable = !leave.ends_job && (job_.may_leave() || is_spare);
  const bool hosts_store = sender.token == job_.host_token;
  const JobAborted reason{
      std::max(leave.code, kExitFailure),
      job_.name(sender) + " left the job" + (leave.why.empty() ? "" : ": " + leave.why)};
  sender.ranks.reset();
  if (hosts_store && !replaceable) job_.abort(reason);
  remove({&sender}, reason, replaceable, /*is_news=*/!leave.ends_job);
  if (!hosts_store || std::exchange(job_.phase, Phase::over) == Phase::over) return;
  job_.broadcaster.broadcast(StoreClosing{reason.why + "; it hosted the rendezvous store"});
}

void Departures::handle(Launcher& sender, const Disconnected& disconnected) {
  if (disconnected.ranks_ended) sender.ranks.reset();
  // Tell the launcher that it has been dropped from the job. It has two connections to the store,
  // and can read this if only one of them has closed.
  job_.broadcaster.put(key::admission(sender.token), Admission{.dropped = true});
  const std::string why = fmt::format(
      "lost {}: the connection was closed; its launcher was killed or timed out waiting for this "
      "machine, or the network reset the connection",
      job_.name(sender));
  remove({&sender}, {kExitTimeout, why}, /*replaceable=*/true);
}

void Departures::remove_reconnected(Launcher& former) {
  remove({&former}, {kExitTimeout, job_.name(former) + " lost its connection"},
         /*replaceable=*/true);
}

void Departures::remove_silent() {
  const auto silence = [this](const Launcher& each) { return job_.now - each.last_seen; };
  const auto timed_out = [&](const Launcher& each) {
    return silence(each) >= job_.heartbeat_timeout;
  };
  if (std::ranges::none_of(job_.launchers, timed_out)) return;
  // Machines behind one broken link fall silent together, but their last messages came at
  // different times. So the launchers that are close to their timeout are removed as well.
  constexpr double kCloseToTimeout = 0.7;
  std::vector<Launcher*> lost;
  for (Launcher& each : job_.launchers) {
    if (silence(each) < job_.heartbeat_timeout * kCloseToTimeout) continue;
    lost.push_back(&each);
    job_.broadcaster.put(key::admission(each.token), Admission{.dropped = true});
  }
  std::ranges::stable_sort(lost, {}, &Launcher::index);
  text::Strings names(lost.size());
  std::ranges::transform(lost, names.begin(),
                         [this](const Launcher* each) { return job_.name(*each); });
  const std::string why = fmt::format(
      "lost {}: no heartbeat for {} (--heartbeat_timeout); a launcher died, or the network between "
      "the machines is down",
      text::list(names), text::duration(job_.heartbeat_timeout));
  remove(lost, {kExitTimeout, why}, /*replaceable=*/true);
}

void Departures::remove(const std::vector<Launcher*>& gone, const JobAborted& reason,
                        bool replaceable, bool is_news) {
  std::vector<StoreMessage> duplicates;
  bool interrupts = false;
  for (Launcher* each : gone) {
    if (each->ranks) job_.fence.add(*each->ranks, each->last_seen + job_.heartbeat_timeout);
    if (job_.is_member(*each)) job_.lost_members.push_back(job_.name(*each));
    if (attempt_.write_off(*each)) interrupts = true;
    if (each->duplicate) duplicates.push_back(*each->duplicate);
    job_.launchers.remove(*each);
  }
  if (job_.phase == Phase::over) return;

  const Join& settings = job_.settings;
  const int still_coming = std::max(0, settings.fixed_launchers - job_.arrivals);
  const bool too_few =
      settings.fixed_launchers > 0 && job_.launchers.size() + still_coming < settings.min_machines;
  const bool out_of_restarts = interrupts && !attempt_.has_restart_left();
  // If no ranks were lost, the current attempt may still succeed and be the job's last.
  const bool may_not_matter = job_.phase != Phase::rendezvous && !interrupts;
  if (may_not_matter && (!replaceable || too_few)) {
    job_.deferred_abort = reason;
  } else if (!replaceable || too_few || out_of_restarts) {
    return job_.abort(reason);
  }
  if (is_news) job_.broadcaster.add_change(reason.why);
  if (interrupts) attempt_.interrupt();
  for (const StoreMessage& join : duplicates) retry_join_(join);
}

}  // namespace accel::rendezvous
