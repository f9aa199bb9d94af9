// Who is here: launchers come, are turned away, leave and are lost.
#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "rendezvous/client/link.hpp"
#include "rendezvous/coordinator/coordinator.hpp"
#include "rendezvous/coordinator/membership.hpp"

namespace accel::rendezvous {

bool Coordinator::deserted() const {
  /// How long a job that failed to meet stays to say why to launchers that were started with it.
  const double grace = !refused_ ? 0.5 : own_.fixed_launchers > 0 ? 10 : 2;
  return launchers_.empty() && !(expects_stragglers() && now_ < ended_at_ + grace);
}

bool Coordinator::expects_stragglers() const {
  return failed_ && !has_begun() && admitted_ < own_.launchers;
}

void Coordinator::admit(const std::string& token, const Hello& hello) {
  const bool ours = hello.job_id == own_.job_id;
  // A replacement that will not start is no reason for a running job's survivors to give up.
  const bool survivor = refused_ && hello.history.round.attempt >= 0;
  if (ours && expects_stragglers() && !survivor) return enrol(token, hello);
  // Unanswered, it dials again when this store closes, and then finds that of its own job.
  if (phase_ == Phase::over) return;
  if (!ours) {
    return refuse(token, fmt::format("it serves the job '{}', not '{}'; check --rdzv_id, or give "
                                     "this job another port",
                                     own_.job_id, hello.job_id));
  }
  if (const auto former = by_token_.find(hello.former_token); former != by_token_.end()) {
    dismiss({&*former->second},
            {kExitTimeout, fmt::format("{} lost its connection", name(*former->second))}, true);
    if (phase_ == Phase::over) return;
  }
  if (!hello.refusal.empty()) return take_refusal(token, hello);
  if (const auto mismatch = program_mismatch(own_, hello)) {
    const bool has_enough = std::ssize(launchers_) >= own_.min_machines;
    return has_enough ? refuse(token, *mismatch) : object(token, hello, *mismatch);
  }
  if (const auto difference = disagreement(own_, hello)) return object(token, hello, *difference);
  if (is_foreign_spare(hello)) {
    return refuse(token, fmt::format("its job already has all its machines, and runs {} with other "
                                     "arguments, variables or working folder. Give this job "
                                     "another port or, if this launcher is meant "
                                     "as a spare, give all the job's launchers the same --rdzv_id",
                                     own_.program.name));
  }
  if (hello.on_arrival) return enrol(token, hello);
  if (hello.index >= own_.launchers) {
    return object(token, hello,
                  fmt::format("{} is beyond the job's {}", name_of(hello),
                              text::count(own_.launchers, unit_of(own_))));
  }
  const auto claim = claims_.find(hello.index);
  if (claim == claims_.end()) return enrol(token, hello);
  Launcher& holder = *claim->second;
  refute_challenger(holder);
  holder.challenger = {hello, token};
  ++challenged_;
  if (holder.token == token_ || phase_ == Phase::over) refute_challenger(holder);
}

/// Machines that take part may each have arguments of their own. A spare may never run, and would
/// then report the success of a job that is not the one it was started for.
bool Coordinator::is_foreign_spare(const Hello& hello) const {
  const bool known_to_belong =
      has_own_id(own_) || own_.fixed_launchers > 0 || hello.history.seat >= 0;
  if (!hello.on_arrival || known_to_belong || std::ssize(launchers_) < own_.launchers) return false;
  const auto is_fit = [](const Launcher& each) { return each.state != State::unfit; };
  const auto differs = [&](const Launcher& each) {
    return !is_same_command(each.hello.program, hello.program);
  };
  return std::ranges::count_if(launchers_, is_fit) >= own_.launchers &&
         std::ranges::any_of(launchers_, differs);
}

void Coordinator::enrol(const std::string& token, const Hello& hello) {
  log::debug("admitting " + name_of(hello));
  Launcher& launcher = launchers_.emplace_back(token, hello, now_);
  by_token_[token] = std::prev(launchers_.end());
  if (!hello.on_arrival) claims_.try_emplace(hello.index, &launcher);
  ++admitted_;
  take_history(launcher);
  launcher.next_broadcast = failed_ ? broadcasts_ - 1 : broadcasts_;
  put_(key::answer(token), Answer{.next_broadcast = launcher.next_broadcast,
                                  .heartbeat_timeout = heartbeat_timeout_,
                                  .round = round_});
}

void Coordinator::take_history(Launcher& launcher) {
  const History& past = launcher.hello.history;
  // Its ranks may still be ending, or nobody else can come in its place.
  if (past.round.attempt >= 0 || own_.fixed_launchers > 0) set_state(launcher, State::expected);
  if (past.round.attempt < 0) return;
  if (past.store != token_) carry_job_on(launcher);
  const RankGroup group{past.round.id, past.seat};
  if (past.seat >= 0) fence_.remove(group);
  if (past.ranks_run) launcher.ranks = group;
}

void Coordinator::carry_job_on(Launcher& survivor) {
  const History& past = survivor.hello.history;
  round_.restarts = std::max(round_.restarts, past.round.restarts);
  if (has_started_one_ || past.round.attempt < round_.attempt) return;
  if (!has_begun())
    changes_.push_back(fmt::format("{} hosts the store, and carries the job on", name_of(own_)));
  round_.record_id = past.round.record_id;
  round_.id = past.round.id;
  round_.attempt = past.round.attempt;
  round_.launchers = std::min(past.round.launchers, own_.launchers);
  round_.store_seat = past.round.store_seat;
  // The last host needs three heartbeats to see that the endpoint leads to another machine.
  fence_.inherit(round_, now_ + heartbeat_timeout_,
                 past.host_left ? 0 : now_ + 3 * beat_interval(heartbeat_timeout_));
  survivor.seat = past.seat;
  if (past.seat >= 0) survivor.seated_in = past.round.attempt;
}

/// Before the job has begun, it is not known which of two launchers is wrong.
void Coordinator::object(const std::string& token, const Hello& hello, const std::string& why) {
  if (has_begun()) return refuse(token, why);
  fail(kExitUsage, why);
  enrol(token, hello);
}

void Coordinator::take_refusal(const std::string& token, const Hello& hello) {
  const std::string why = fmt::format("{} refused to start: {}", name_of(hello), hello.refusal);
  const bool others_suffice = own_.fixed_launchers > 0
                                  ? own_.fixed_launchers - ++refusals_ >= own_.min_machines
                                  : may_leave();
  if (token != token_ && (has_begun() || others_suffice)) {
    admitted_ += own_.fixed_launchers > 0;
    changes_.push_back(why);
    return refuse(token, why);
  }
  refused_ = true;
  fail(std::max(hello.refusal_code, kExitFailure), why);
  enrol(token, hello);
}

void Coordinator::refute_challenger(Launcher& launcher) {
  const auto challenger = std::exchange(launcher.challenger, std::nullopt);
  if (!challenger) return;
  --challenged_;
  const auto& hello = std::get<Hello>(challenger->body);
  object(challenger->from, hello,
         has_started_one_
             ? "its job already has all its machines; check num_machines, or give this job another "
               "port"
             : fmt::format(
                   "two launchers claim machine_rank {}, on {} and on {}; give each machine "
                   "its own, from 0 to {}, or use --rdzv_backend c10d",
                   hello.index, launcher.hello.host_name, hello.host_name, own_.launchers - 1));
}

void Coordinator::refuse(const std::string& token, const std::string& why) {
  put_(key::answer(token), Answer{.refusal = why});
}

bool Coordinator::may_leave() const {
  return own_.min_machines < own_.launchers || std::ssize(launchers_) > own_.launchers;
}

void Coordinator::hear(Launcher& launcher, const End& end) {
  const bool bearable = !end.ends_job && (may_leave() || (has_begun() && !is_seated(launcher)));
  const bool hosts = launcher.token == token_;
  const End why{std::max(end.code, kExitFailure),
                name(launcher) + " left the job" + (end.why.empty() ? "" : ": " + end.why)};
  launcher.ranks.reset();
  if (hosts && !bearable) fail(why.code, why.why);
  dismiss({&launcher}, why, bearable);
  if (!hosts || std::exchange(phase_, Phase::over) == Phase::over) return;
  publish(End{kExitTimeout, why.why + "; it hosted the store", /*only_store=*/true});
}

void Coordinator::hear(Launcher& launcher, const Vanished& vanished) {
  if (vanished.ranks_ended) launcher.ranks.reset();
  // Its other connection may still work.
  put_(key::answer(launcher.token), Answer{.dropped = true});
  dismiss(
      {&launcher},
      {kExitTimeout, fmt::format("lost {}: the connection was closed; its launcher was killed or "
                                 "gave up on this one, or the network reset the connection",
                                 name(launcher))},
      true);
}

bool Coordinator::misses_machines() const {
  return now_ < fence_.until() ||
         std::ranges::any_of(
             launchers_,
             [this](const Launcher& each) {
               return each.ranks && now_ - each.heard >= heartbeat_timeout_ / 2;
             });
}

void Coordinator::find_lost() {
  const auto silent_for = [this](double seconds) {
    return [=, this](const Launcher& launcher) { return now_ - launcher.heard >= seconds; };
  };
  if (std::ranges::none_of(launchers_, silent_for(heartbeat_timeout_))) return;
  // Those behind one cut link fell silent together, but last spoke at different times.
  std::vector<Launcher*> lost;
  for (Launcher& launcher : launchers_) {
    if (!silent_for(heartbeat_timeout_ * 0.7)(launcher)) continue;
    lost.push_back(&launcher);
    put_(key::answer(launcher.token), Answer{.dropped = true});
  }
  std::ranges::stable_sort(lost, {}, &Launcher::seat);
  text::Strings names(lost.size());
  std::ranges::transform(lost, names.begin(), [this](const Launcher* each) { return name(*each); });
  dismiss(
      lost,
      {kExitTimeout,
       fmt::format("lost {}: no heartbeat for {} (--heartbeat_timeout); a launcher died, or the "
                   "network between the machines is down",
                   text::list(names), text::duration(heartbeat_timeout_))},
      true);
}

void Coordinator::dismiss(const std::vector<Launcher*>& gone, const End& why, bool bearable) {
  std::vector<Message> challengers;
  bool interrupts = false;
  for (Launcher* launcher : gone) {
    if (launcher->ranks) fence_.add(*launcher->ranks, launcher->heard + heartbeat_timeout_);
    if (is_seated(*launcher)) lost_.push_back(name(*launcher));
    if (is_running(*launcher) && round_state_.conclude(launcher->seat)) {
      interrupts = true;
      missed_.push_back(name(*launcher));
      put_(key::outcome(round_.attempt, launcher->seat), Vanished{});
    }
    if (launcher->challenger) challengers.push_back(*launcher->challenger);
    if (const auto claim = claims_.find(launcher->hello.index);
        claim != claims_.end() && claim->second == launcher) {
      claims_.erase(claim);
    }
    set_state(*launcher, State::unfit);
    launchers_.erase(by_token_.extract(launcher->token).mapped());
  }
  challenged_ -= static_cast<int>(challengers.size());
  if (phase_ == Phase::over) return;

  const int still_coming = std::max(0, own_.fixed_launchers - admitted_);
  const bool too_few =
      own_.fixed_launchers > 0 && std::ssize(launchers_) + still_coming < own_.min_machines;
  const bool too_costly =
      interrupts && !decide_restart(analysis::Result::failed, circumstances_).goes_on;
  // With its ranks finished, the attempt may yet be the job's last.
  const bool may_not_matter = phase_ != Phase::meeting && !interrupts;
  if (may_not_matter && (!bearable || too_few)) {
    fatal_ = why;
  } else if (!bearable || too_few || too_costly) {
    return fail(why.code, why.why);
  }
  changes_.push_back(why.why);
  if (interrupts) {
    tell_all({Notice::Kind::departed});
    review_attempt();
  }
  for (const Message& challenger : challengers) receive(challenger);
}

}  // namespace accel::rendezvous
