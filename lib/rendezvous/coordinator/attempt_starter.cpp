#include "rendezvous/coordinator/attempt_starter.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "rendezvous/coordinator/membership.hpp"
#include "rendezvous/coordinator/sharing.hpp"
#include "rendezvous/store/keys.hpp"

namespace accel::rendezvous {
namespace {

using Phase = CoordinatedJob::Phase;
using State = Launcher::State;

/// Returns a line such as "3 of 4 machines here, waiting for 2".
std::string who_is_missing(const CoordinatedJob& job) {
  const Join& settings = job.settings;
  text::Strings here;
  text::Strings preparing;
  text::Strings unfit;
  for (const Launcher& each : job.launchers) {
    (each.state == State::unfit ? unfit : here).push_back(each.join.host_name);
    if (each.state < State::ready) preparing.push_back(each.join.host_name);
  }
  const int count = static_cast<int>(here.size());
  const std::string unit = unit_of(settings);
  std::string report = job.has_range()
                           ? text::count(count, unit) + " here"
                           : fmt::format("{} of {} {}s here", count, settings.max_launchers, unit);
  if (settings.c10d && count > 0) report += fmt::format(" ({})", text::list(here));

  if (count >= settings.min_machines && job.now < job.fence.until()) {
    report += fmt::format(
        ", waiting up to {} (--heartbeat_timeout) for ranks that may still run on a lost machine",
        text::duration(job.heartbeat_timeout));
  } else if (count >= settings.min_machines) {
    report += preparing.empty()
                  ? fmt::format(", waiting up to {} for more", text::duration(settings.last_call))
                  : fmt::format(", waiting for {} to get ready", text::list(preparing));
  } else if (settings.c10d) {
    report += fmt::format(", waiting for {} more", settings.min_machines - count);
    if (!job.lost_members.empty()) report += " in place of " + text::list(job.lost_members);
  } else {
    std::vector<int> missing;
    for (int machine_rank = 0; machine_rank < settings.max_launchers; ++machine_rank) {
      const Launcher* holder = job.launchers.holder_of(machine_rank);
      if (!holder || holder->state == State::unfit) missing.push_back(machine_rank);
    }
    report += ", waiting for " + text::ranges(missing);
  }
  if (!unfit.empty()) report += fmt::format("; {} failed the health check", text::list(unfit));
  return report;
}

}  // namespace

void AttemptStarter::handle(Launcher& sender, const Offer& offer) {
  if (job_.phase == Phase::over || job_.is_running(sender)) return;
  sender.ranks.reset();
  if (offer.verdicts != job_.round.verdicts) return;
  if (job_.phase == Phase::rendezvous && job_.deferred_abort)
    return job_.abort(*job_.deferred_abort);
  if (std::exchange(sender.fault, offer.fault) != offer.fault && !offer.fault.empty())
    job_.broadcaster.add_change(
        fmt::format("{} cannot take part: {}", job_.name(sender), offer.fault));
  sender.port = offer.port;

  Launchers& launchers = job_.launchers;
  const bool was_last_expected = sender.state == State::expected && launchers.expected() == 1;
  const bool becomes_ready = sender.state != State::ready && offer.fault.empty();
  launchers.set_state(sender, offer.fault.empty() ? State::ready : State::unfit);
  if (becomes_ready && launchers.ready() == job_.settings.min_machines) enough_since_ = job_.now;
  if (job_.phase != Phase::rendezvous) return;

  const double deadline = job_.now + offer.timeout;
  deadline_ = std::min(deadline_.value_or(deadline), deadline);
  // `try_to_start` looks at all launchers, so calling it for every offer would be quadratic. The
  // coordinator's next tick calls it in any case.
  if (was_last_expected || launchers.ready() == job_.settings.max_launchers) try_to_start();
}

void AttemptStarter::try_to_start() {
  constexpr int kFailuresOfSuspect = 2;
  const Join& settings = job_.settings;
  if (job_.launchers.ready() < settings.min_machines || job_.launchers.has_duplicates()) return;
  std::vector<Launcher*> present;
  std::vector<Candidate> candidates;
  for (Launcher& each : job_.launchers) {
    if (each.ranks) return;  // No attempt starts while ranks of the last one may run.
    const auto held_index = !settings.c10d         ? std::optional(each.join.requested_index)
                            : job_.is_member(each) ? std::optional(each.index)
                                                   : std::nullopt;
    present.push_back(&each);
    candidates.push_back({each.state, held_index, each.join.requested_index,
                          each.failures_caused >= kFailuresOfSuspect});
  }
  // Always wait until the first candidate, the launcher that hosts the store, has sent its Offer.
  // Before it does, it checks that the rendezvous endpoint still leads to this store.
  if (candidates.front().state == State::expected) return;

  const Limits limits{settings.min_machines, settings.max_launchers, settings.last_call};
  const Timing timing{job_.now, enough_since_, job_.fence.until(), count_absent()};
  std::vector<Launcher*> members;
  for (const int chosen : quorum(candidates, limits, timing)) members.push_back(present[chosen]);
  // Do not start if a chosen launcher's connection has closed. A launcher that has just died stays
  // listed until the coordinator reads the Disconnected message about it.
  const auto is_connected = [this](const Launcher* each) { return !has_closed_(each->token); };
  if (!members.empty() && std::ranges::all_of(members, is_connected)) start(members);
}

std::optional<int> AttemptStarter::count_absent() const {
  if (job_.has_started_attempt || !job_.settings.c10d) return 0;
  if (job_.has_begun()) {
    // This store replaces a lost one. Count the last attempt's launchers that have not reconnected
    // yet, leaving out the one that hosted the lost store.
    const Round& round = job_.round;
    int absent = round.launchers - (round.store_index >= 0);
    for (const Launcher& each : job_.launchers)
      absent -= job_.is_member(each) && each.index != round.store_index;
    return absent;
  }
  if (job_.settings.fixed_launchers == 0) return std::nullopt;
  return job_.settings.fixed_launchers - job_.arrivals + job_.launchers.expected();
}

void AttemptStarter::start(const std::vector<Launcher*>& members) {
  std::vector<Join> joins;
  joins.reserve(members.size());
  for (const Launcher* member : members) joins.push_back(member->join);
  if (const auto mismatch = rank_count_mismatch(joins)) return job_.abort({kExitUsage, *mismatch});
  const Launcher& host = *job_.launchers.begin();
  const auto found = std::ranges::find(members, &host);
  const int store_index = found == members.end() ? -1 : static_cast<int>(found - members.begin());
  std::vector<Assignment> assignments = assign_ranks(joins, host.join, store_index);
  const Shortage shortage = share_devices(joins, assignments);
  if (shortage.fatal) return job_.abort({kExitUsage, shortage.text});
  if (!shortage.text.empty() && !job_.has_begun()) job_.broadcaster.add_change(shortage.text);
  describe_membership(members);
  attempt_.back_off_unless_grown(static_cast<int>(members.size()));
  if (job_.has_started_attempt) retire_attempt_keys();

  Round& round = job_.round;
  ++round.attempt;
  round.id = fmt::format("{}/{}", job_.host_token, round.attempt);
  round.launchers = static_cast<int>(members.size());
  round.store_index = store_index;
  round.running = job_.has_started_attempt = true;
  for (int index = 0; Launcher* member : members) {
    member->index = index++;
    member->last_attempt = round.attempt;
    member->ranks = {round.id, member->index};
    member->announced_as_spare = false;
    job_.launchers.set_state(*member, State::expected);
  }
  job_.fence.clear();
  job_.lost_members.clear();
  for (Assignment& assignment : assignments) {
    assignment.attempt = round.attempt;
    assignment.restarts = round.restarts;
    assignment.master_port = members.front()->port;
    job_.broadcaster.put(key::assignment(members[assignment.index]->token), assignment);
  }
  attempt_.begin();
  job_.broadcaster.flush_changes();
  job_.broadcaster.broadcast(RoundStarted{round});
}

void AttemptStarter::retire_attempt_keys() {
  const Round& round = job_.round;
  for (const bool final : {false, true})
    job_.broadcaster.retire(key::verdict(round.attempt, final));
  for (int index = 0; index < round.launchers; ++index) {
    job_.broadcaster.retire(key::outcome(round.attempt, index));
    job_.broadcaster.retire(key::host(round.attempt, index));
  }
}

void AttemptStarter::describe_membership(const std::vector<Launcher*>& members) {
  const std::set<Launcher*> chosen(members.begin(), members.end());
  text::Strings newcomers;
  text::Strings spares;
  for (Launcher& each : job_.launchers) {
    if (chosen.contains(&each)) {
      if (!job_.is_member(each)) newcomers.push_back(each.join.host_name);
      continue;
    }
    if (each.state != State::ready || std::exchange(each.announced_as_spare, true)) continue;
    if (job_.is_member(each)) {
      job_.broadcaster.add_change(job_.name(each) +
                                  " caused two failures in a row, and is swapped for a spare");
    } else {
      spares.push_back(job_.name(each));
    }
  }
  const bool begun = job_.has_begun();
  const bool unchanged = newcomers.empty() && std::ssize(members) == job_.round.launchers;
  if (begun ? !unchanged : job_.has_range()) {
    job_.broadcaster.add_change(fmt::format(
        "the job {} on {}{}", begun ? "continues" : "starts",
        text::count(std::ssize(members), unit_of(job_.settings)),
        newcomers.empty() ? "" : (begun ? ", now with " : ": ") + text::list(newcomers)));
  }
  if (spares.empty()) return;
  job_.broadcaster.add_change(text::list(spares) +
                              (spares.size() == 1 ? " waits as a spare" : " wait as spares"));
}

void AttemptStarter::keep_waiting() {
  constexpr double kReportGap = 1;
  constexpr double kReminderGap = 60;
  if (!deadline_) return;
  // Abort at --rdzv_timeout if too few launchers are present. Those that are still getting ready
  // count as present, because they have deadlines of their own.
  if (job_.now >= *deadline_ && job_.launchers.count_fit() < job_.settings.min_machines) {
    std::string why = who_is_missing(job_) + "; gave up at --rdzv_timeout";
    if (job_.launchers.size() < job_.settings.min_machines) {
      why +=
          ". Start the missing machines with the same address and port, and check that they can "
          "reach that address";
    }
    return job_.abort({kExitTimeout, why});
  }
  if (job_.now - std::max(reported_at_, waiting_since_) < kReportGap) return;
  std::string report = who_is_missing(job_);
  if (report == last_report_ && job_.now - reported_at_ < kReminderGap) return;
  reported_at_ = job_.now;
  last_report_ = std::move(report);
  job_.broadcaster.broadcast(Waiting{last_report_});
}

void AttemptStarter::restart_wait() {
  waiting_since_ = job_.now;
  deadline_.reset();
}

}  // namespace accel::rendezvous
