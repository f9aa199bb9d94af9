#include "rendezvous/coordinator/coordinator.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "rendezvous/coordinator/membership.hpp"

namespace accel::rendezvous {

Coordinator::Coordinator(Hello own, std::string token, double heartbeat_timeout, Put put,
                         HasClosed has_closed, const std::optional<AttemptFile::Entry>& earlier)
    : own_(std::move(own)),
      token_(std::move(token)),
      heartbeat_timeout_(heartbeat_timeout),
      put_(std::move(put)),
      has_closed_(std::move(has_closed)) {
  round_.record_id = own_.record_id;
  if (earlier) {
    // That store's host held this port, so it has either died with its ranks or is this launcher.
    fence_.inherit(earlier->round, heartbeat_timeout_ - earlier->age, /*host_until=*/0);
    earlier_ = earlier->round;
  }
  admit(token_, own_);
  put_(key::kGreeting, Greeting{.token = token_, .name = name_of(own_)});
}

void Coordinator::receive(const Message& message) {
  const auto found = by_token_.find(message.from);
  const auto* hello = std::get_if<Hello>(&message.body);
  if (found == by_token_.end()) {
    if (hello) admit(message.from, *hello);
    return;
  }
  Launcher& launcher = *found->second;
  launcher.heard = now_;
  // The store's host is admitted first, before it knows its own addresses.
  if (hello && message.from == token_) launcher.hello = *hello;
  const bool goes =
      std::holds_alternative<End>(message.body) || std::holds_alternative<Vanished>(message.body);
  if (!goes) refute_challenger(launcher);
  std::visit([&](const auto& body) { hear(launcher, body); }, message.body);
}

void Coordinator::pass(double seconds) {
  now_ += seconds;
  find_lost();
  if (phase_ == Phase::running) take_in_arrivals();
  if (phase_ == Phase::meeting) try_to_start();
  publish_changes();
  if (phase_ == Phase::meeting) wait_for_more();
}

std::optional<Round> Coordinator::unfinished() const {
  const auto has_ranks = [](const Launcher& each) { return each.ranks.has_value(); };
  if (failed_ || (now_ >= fence_.until() && std::ranges::none_of(launchers_, has_ranks)))
    return std::nullopt;
  const bool earlier_is_later = earlier_ && !has_started_one_ && earlier_->attempt > round_.attempt;
  return earlier_is_later ? earlier_ : round_;
}

text::Strings Coordinator::take_obsolete_keys() {
  std::int64_t read_by_all = broadcasts_ - 1;  // A latecomer may be told why the job has ended.
  for (const Launcher& each : launchers_) read_by_all = std::min(read_by_all, each.next_broadcast);
  text::Strings keys;
  for (; !expiring_keys_.empty() && expiring_keys_.front().first < read_by_all;
       expiring_keys_.pop_front()) {
    keys.push_back(std::move(expiring_keys_.front().second));
  }
  return keys;
}

void Coordinator::hear(Launcher& launcher, const Heartbeat& beat) {
  launcher.next_broadcast = std::max(launcher.next_broadcast, beat.next_broadcast);
}

void Coordinator::hear(Launcher& launcher, const Notice& notice) {
  if (!is_running(launcher)) return;
  if (notice.kind != Notice::Kind::idle)
    return tell_all({notice.kind, notice.signal, launcher.seat});
  round_state_.set_idleness(launcher.seat, notice.idleness);
  review_attempt();
}

void Coordinator::tell_all(const Notice& notice) {
  if (round_state_.is_new(notice)) publish(notice);
}

void Coordinator::hear(Launcher& /*launcher*/, const Question& question) {
  if (phase_ == Phase::running) publish(question);
}

void Coordinator::hear(Launcher& launcher, const Shared& /*shared*/) {
  if (is_running(launcher) && round_state_.share(launcher.seat)) publish(Shared{});
}

void Coordinator::hear(Launcher& launcher, const Concluded& /*concluded*/) {
  if (!is_running(launcher)) return;
  launcher.ranks.reset();
  if (round_state_.conclude(launcher.seat)) review_attempt();
}

void Coordinator::review_attempt() {
  if (const auto idleness = round_state_.new_idleness())
    publish(Notice{.kind = Notice::Kind::idle, .idleness = *idleness});
  if (!round_state_.all_concluded()) return;
  phase_ = Phase::judging;
  circumstances_.lost = text::list(std::exchange(missed_, {}));
  circumstances_.may_leave = may_leave();
  publish_changes();
  publish(Concluded{circumstances_});
}

void Coordinator::take_in_arrivals() {
  if (ready_ == 0 || circumstances_.regrouped) return;
  const bool has_room = round_.launchers < own_.launchers;
  if (has_room && (!round_state_.is_calm() || now_ < regroup_at_)) return;
  text::Strings names;
  for (Launcher& launcher : launchers_) {
    if (launcher.state != State::ready) continue;
    if (has_room || !std::exchange(launcher.known_as_spare, true)) names.push_back(name(launcher));
  }
  if (names.empty()) return;
  changes_.push_back(fmt::format("{} arrived; {}", text::list(names),
                                 has_room ? "the job stops and goes on with more machines"
                                 : names.size() == 1 ? "it waits as a spare"
                                                     : "they wait as spares"));
  if (!has_room) return;
  circumstances_.regrouped = true;
  publish_changes();
  tell_all({Notice::Kind::regroup});
}

void Coordinator::hear(Launcher& sender, const Judged& judged) {
  if (sender.token != token_) return;
  if (phase_ != (judged.final ? Phase::judging : Phase::running)) return;
  publish(judged);
  if (!judged.final) return;

  const RestartDecision& ruling = judged.ruling;
  phase_ = ruling.goes_on ? Phase::meeting : Phase::over;
  round_.running = false;
  round_.restarts = std::max(round_.restarts, ruling.restarts);
  ++round_.verdicts;
  meeting_since_ = now_;
  deadline_.reset();
  for (Launcher& launcher : launchers_) {
    if (is_seated(launcher))
      launcher.strikes = launcher.seat == judged.culprit ? launcher.strikes + 1 : 0;
    // One that failed its check may take its whole deadline to do so again.
    if (launcher.state == State::ready) set_state(launcher, State::expected);
  }
}

std::string Coordinator::name(const Launcher& launcher) const {
  return is_seated(launcher) ? name_of(launcher.hello, launcher.seat) : name_of(launcher.hello);
}

void Coordinator::fail(int code, const std::string& why) {
  if (std::exchange(phase_, Phase::over) == Phase::over) return;
  ended_at_ = now_;
  failed_ = true;
  publish_changes();
  publish(End{code, why});
}

void Coordinator::publish_changes() {
  constexpr std::size_t kMostLines = 4;
  text::Strings lines = std::exchange(changes_, {});
  if (lines.size() > kMostLines) {
    lines[kMostLines - 2] = fmt::format("and {} more such changes", lines.size() - kMostLines + 1);
    lines.erase(lines.begin() + kMostLines - 1, lines.end() - 1);
  }
  for (const std::string& line : lines) publish(Change{line});
}

void Coordinator::publish(const Body& body) {
  expiring_keys_.emplace_back(broadcasts_, key::broadcast(broadcasts_));
  put_(key::broadcast(broadcasts_++), body);
}

}  // namespace accel::rendezvous
