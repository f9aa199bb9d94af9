// From one attempt to the next: launchers get ready, and some of them are given seats.
#include <algorithm>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "rendezvous/coordinator/coordinator.hpp"
#include "rendezvous/coordinator/membership.hpp"
#include "rendezvous/coordinator/sharing.hpp"

namespace accel::rendezvous {

void Coordinator::hear(Launcher& launcher, const Ready& ready) {
  if (phase_ == Phase::over || is_running(launcher)) return;
  launcher.ranks.reset();
  if (ready.verdicts != round_.verdicts) return;
  if (phase_ == Phase::meeting && fatal_) return fail(fatal_->code, fatal_->why);
  if (std::exchange(launcher.fault, ready.fault) != ready.fault && !ready.fault.empty())
    changes_.push_back(fmt::format("{} sits out: {}", name(launcher), ready.fault));
  launcher.port = ready.port;
  const bool was_last = launcher.state == State::expected && expected_ == 1;
  set_state(launcher, ready.fault.empty() ? State::ready : State::unfit);
  if (phase_ != Phase::meeting) return;
  deadline_ = std::min(deadline_.value_or(now_ + ready.timeout), now_ + ready.timeout);
  // Looking at all launchers for each would be quadratic. The next tick looks in any case.
  if (was_last || ready_ == own_.launchers) try_to_start();
}

void Coordinator::set_state(Launcher& launcher, State state) {
  const State before = std::exchange(launcher.state, state);
  expected_ += (state == State::expected) - (before == State::expected);
  ready_ += (state == State::ready) - (before == State::ready);
  if (before != State::ready && state == State::ready && ready_ == own_.min_machines)
    moment_.enough_since = now_;
}

void Coordinator::try_to_start() {
  if (ready_ < own_.min_machines || challenged_ > 0) return;
  std::vector<Launcher*> present;
  std::vector<Candidate> candidates;
  // The launchers of the last attempt that have yet to come, not counting that store's host.
  int absent = round_.launchers - (round_.store_seat >= 0);
  for (Launcher& each : launchers_) {
    if (each.ranks) return;
    absent -= is_seated(each) && each.seat != round_.store_seat;
    const auto seat = !own_.on_arrival  ? std::optional(each.hello.index)
                      : is_seated(each) ? std::optional(each.seat)
                                        : std::nullopt;
    present.push_back(&each);
    candidates.push_back({each.state, seat, each.hello.index, each.strikes >= 2});
  }
  // Its launcher checks that the meeting place still leads here before it says that it is ready.
  if (candidates.front().state == State::expected) return;
  moment_.now = now_;
  moment_.fenced_until = fence_.until();
  moment_.absent = has_started_one_ || !own_.on_arrival ? 0
                   : has_begun()                        ? absent
                   : own_.fixed_launchers > 0
                       ? std::optional(own_.fixed_launchers - admitted_ + expected_)
                       : std::nullopt;
  std::vector<Launcher*> members;
  for (const int index :
       quorum(candidates, {own_.min_machines, own_.launchers, own_.last_call}, moment_))
    members.push_back(present[index]);
  // One that has just died is about to be reported.
  const auto is_there = [this](const Launcher* member) { return !has_closed_(member->token); };
  if (!members.empty() && std::ranges::all_of(members, is_there)) start_attempt(members);
}

void Coordinator::start_attempt(const std::vector<Launcher*>& members) {
  std::vector<Hello> all;
  all.reserve(members.size());
  for (const Launcher* member : members) all.push_back(member->hello);
  if (const auto wrong = miscount(all)) return fail(kExitUsage, *wrong);
  const Launcher& host = launchers_.front();
  const auto hosts_seat = std::ranges::find(members, &host);
  std::vector<Place> places =
      places_of(all, host.hello,
                hosts_seat == members.end() ? -1 : static_cast<int>(hosts_seat - members.begin()));
  const Shortage shortage = share_devices(all, places);
  if (shortage.fatal) return fail(kExitUsage, shortage.text);
  if (!shortage.text.empty() && !has_begun()) changes_.push_back(shortage.text);
  describe_membership(members);

  if (circumstances_.regrouped) back_off_unless_grown(static_cast<int>(members.size()));
  if (has_started_one_) retire_attempt_keys();

  ++round_.attempt;
  round_.id = fmt::format("{}/{}", token_, round_.attempt);
  round_.launchers = static_cast<int>(members.size());
  round_.running = has_started_one_ = true;
  for (int seat = 0; Launcher* member : members) {
    member->seat = seat++;
    member->seated_in = round_.attempt;
    member->ranks = {round_.id, member->seat};
    member->known_as_spare = false;
    set_state(*member, State::expected);
  }
  round_.store_seat = is_seated(host) ? host.seat : -1;
  fence_.clear();
  for (Place& place : places) {
    place.attempt = round_.attempt;
    place.restarts = round_.restarts;
    place.master_port = members.front()->port;
    put_(key::place(members[place.index]->token), place);
  }
  phase_ = Phase::running;
  round_state_ = RoundState(round_.launchers);
  circumstances_ = {round_.attempt, round_.restarts, own_.max_restarts};
  lost_.clear();
  publish_changes();
  publish(Met{round_});
}

/// A machine that keeps arriving and going must not keep stopping the others.
void Coordinator::back_off_unless_grown(int launchers) {
  constexpr double kFirstPause = 15, kLongestPause = 600;
  regroup_pause_ =
      launchers > round_.launchers ? 0 : std::clamp(2 * regroup_pause_, kFirstPause, kLongestPause);
  regroup_at_ = now_ + regroup_pause_;
  if (regroup_pause_ == 0) return;
  changes_.push_back(
      fmt::format("the job stopped for an arrival and did not grow, so it takes no "
                  "machine in for {}",
                  text::duration(regroup_pause_)));
}

void Coordinator::retire_attempt_keys() {
  for (const bool final : {false, true})
    expiring_keys_.emplace_back(broadcasts_, key::verdict(round_.attempt, final));
  for (int seat = 0; seat < round_.launchers; ++seat) {
    expiring_keys_.emplace_back(broadcasts_, key::outcome(round_.attempt, seat));
    expiring_keys_.emplace_back(broadcasts_, key::host(round_.attempt, seat));
  }
}

void Coordinator::describe_membership(const std::vector<Launcher*>& members) {
  const std::set<Launcher*> chosen(members.begin(), members.end());
  text::Strings newcomers;
  text::Strings spares;
  for (Launcher& each : launchers_) {
    if (chosen.contains(&each)) {
      if (!is_seated(each)) newcomers.push_back(each.hello.host_name);
    } else if (each.state == State::ready && !std::exchange(each.known_as_spare, true)) {
      is_seated(each) ? changes_.push_back(name(each) +
                                           " was the cause twice running, and is "
                                           "swapped for a spare")
                      : spares.push_back(name(each));
    }
  }
  const bool same = newcomers.empty() && std::ssize(members) == round_.launchers;
  if (has_begun() ? !same : own_.min_machines < own_.launchers) {
    changes_.push_back(fmt::format(
        "the job {} on {}{}", has_begun() ? "continues" : "starts",
        text::count(std::ssize(members), unit_of(own_)),
        newcomers.empty() ? "" : (has_begun() ? ", now with " : ": ") + text::list(newcomers)));
  }
  if (spares.empty()) return;
  changes_.push_back(text::list(spares) +
                     (spares.size() == 1 ? " waits as a spare" : " wait as spares"));
}

void Coordinator::wait_for_more() {
  constexpr double kReportGap = 1;
  constexpr double kReminderGap = 60;
  if (!deadline_) return;
  // Those that are getting ready have deadlines of their own.
  const auto fit = [](const Launcher& each) { return each.state != State::unfit; };
  if (now_ >= *deadline_ && std::ranges::count_if(launchers_, fit) < own_.min_machines) {
    const bool absent = std::ssize(launchers_) < own_.min_machines;
    return fail(kExitTimeout, who_is_missing() + "; gave up at --rdzv_timeout" +
                                  (absent ? ". Start the missing ones with the same address and "
                                            "port, and check that they can reach it"
                                          : ""));
  }
  if (now_ - std::max(reported_at_, meeting_since_) < kReportGap) return;
  std::string report = who_is_missing();
  if (report == last_report_ && now_ - reported_at_ < kReminderGap) return;
  reported_at_ = now_;
  last_report_ = std::move(report);
  publish(Waiting{last_report_});
}

std::string Coordinator::who_is_missing() const {
  text::Strings here;
  text::Strings preparing;
  text::Strings unfit;
  for (const Launcher& each : launchers_) {
    (each.state == State::unfit ? unfit : here).push_back(each.hello.host_name);
    if (each.state < State::ready) preparing.push_back(each.hello.host_name);
  }
  const int count = static_cast<int>(here.size());
  const bool range = own_.min_machines < own_.launchers;
  std::string report = range
                           ? text::count(count, unit_of(own_)) + " here"
                           : fmt::format("{} of {} {}s here", count, own_.launchers, unit_of(own_));
  if (own_.on_arrival && count > 0) report += fmt::format(" ({})", text::list(here));

  if (count >= own_.min_machines && now_ < fence_.until()) {
    report += fmt::format(
        ", waiting up to {} (--heartbeat_timeout) for ranks that may still run on a lost machine",
        text::duration(heartbeat_timeout_));
  } else if (count >= own_.min_machines) {
    report += preparing.empty()
                  ? fmt::format(", waiting up to {} for more", text::duration(own_.last_call))
                  : fmt::format(", waiting for {} to get ready", text::list(preparing));
  } else if (own_.on_arrival) {
    report += fmt::format(", waiting for {} more", own_.min_machines - count);
    if (!lost_.empty()) report += " in place of " + text::list(lost_);
  } else {
    std::vector<int> missing;
    for (int index = 0; index < own_.launchers; ++index) {
      const auto claim = claims_.find(index);
      if (claim == claims_.end() || claim->second->state == State::unfit) missing.push_back(index);
    }
    report += ", waiting for " + text::ranges(missing);
  }
  if (!unfit.empty()) report += fmt::format("; {} failed the health check", text::list(unfit));
  return report;
}

}  // namespace accel::rendezvous
