#include "rendezvous/coordinator.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/os/error.hpp"
#include "base/text.hpp"
#include "rendezvous/roster.hpp"

namespace accel::rendezvous {
namespace {

constexpr double kReportGap = 1;
constexpr double kReminderGap = 60;
/// How long a job that failed to meet stays to say why to launchers that were started with it.
constexpr double kStragglersGrace = 0.5;

constexpr auto kFull =
    "its job already has all its machines; check num_machines, or give this job another port";

}  // namespace

Coordinator::Coordinator(Hello own, std::string token, double heartbeat_timeout, Put put)
    : own_(std::move(own)),
      token_(std::move(token)),
      heartbeat_timeout_(heartbeat_timeout),
      put_(std::move(put)) {
  admit(token_, own_);
  put_(key::kGreeting, Greeting{.token = token_, .name = name_of(own_)});
}

void Coordinator::receive(const Message& message) {
  const auto found = launchers_.find(message.from);
  const auto* hello = std::get_if<Hello>(&message.body);
  if (found == launchers_.end()) {
    if (hello) admit(message.from, *hello);
    return;
  }
  Launcher& launcher = found->second;
  if (launcher.gone) return;
  launcher.heard = now_;
  // The store's host is admitted first, before it knows its own addresses.
  if (hello && message.from == token_ && !numbered_) launcher.hello = *hello;
  std::visit([&](const auto& body) { hear(launcher, body); }, message.body);
}

void Coordinator::pass(double seconds) {
  now_ += seconds;
  find_lost();
  if (phase_ != Phase::meeting) return;
  if (deadline_ && now_ >= *deadline_) {
    fail(kExitTimeout, fmt::format("{}; gave up at --rdzv_timeout. Start the missing ones with the "
                                   "same address and port, and check that they can reach it",
                                   who_is_missing()));
  } else {
    report_waiting();
  }
}

bool Coordinator::deserted() const {
  return present_ == 0 && !(expects_stragglers() && now_ < ended_at_ + kStragglersGrace);
}

bool Coordinator::expects_stragglers() const {
  return phase_ == Phase::over && !numbered_ && std::ssize(launchers_) < own_.launchers;
}

void Coordinator::admit(const std::string& token, const Hello& hello) {
  const bool ours = hello.job_id == own_.job_id;
  const bool straggler = ours && expects_stragglers();
  // Unanswered, it dials again when this store closes, and then finds that of its own job.
  if (phase_ == Phase::between || (phase_ == Phase::over && !straggler)) {
    held_.push_back(token);
    return;
  }
  if (!ours) {
    return refuse(token, fmt::format("it serves the job '{}', not '{}'; check --rdzv_id, or give "
                                     "this job another port",
                                     own_.job_id, hello.job_id));
  }
  if (numbered_) return refuse(token, kFull);

  log::debug("admitting " + name_of(hello));
  const auto objected = objection(hello);
  launchers_[token] = {.hello = hello, .heard = now_};
  order_.push_back(token);
  claims_.try_emplace(hello.index, hello.host_name);
  ++present_;
  put_(key::answer(token), Answer{.next_broadcast = straggler ? broadcasts_ - 1 : broadcasts_,
                                  .heartbeat_timeout = heartbeat_timeout_});
  if (objected) fail(kExitUsage, *objected);
}

std::optional<std::string> Coordinator::objection(const Hello& hello) const {
  if (auto difference = disagreement(own_, hello)) return difference;
  if (hello.on_arrival) {
    if (std::ssize(launchers_) < own_.launchers) return std::nullopt;
    return fmt::format("more than {} came; check num_machines, or keep jobs apart with --rdzv_id",
                       text::count(own_.launchers, unit_of(own_)));
  }
  if (hello.index >= own_.launchers) {
    return fmt::format("{} is beyond the job's {}", name_of(hello),
                       text::count(own_.launchers, unit_of(own_)));
  }
  const auto rival = claims_.find(hello.index);
  if (rival == claims_.end()) return std::nullopt;
  return fmt::format(
      "two launchers claim machine_rank {}, on {} and on {}; give each machine its own, from 0 to "
      "{}, or use --rdzv_backend c10d",
      hello.index, rival->second, hello.host_name, own_.launchers - 1);
}

void Coordinator::refuse(const std::string& token, const std::string& why) {
  put_(key::answer(token), Answer{.refusal = why});
}

void Coordinator::hear(Launcher& launcher, const Ready& ready) {
  if (phase_ == Phase::between) {
    phase_ = Phase::meeting;
    meeting_since_ = now_;
    if (const auto end = std::exchange(end_, std::nullopt)) return fail(end->code, end->why);
    for (const std::string& token : std::exchange(held_, {})) refuse(token, kFull);
  }
  if (phase_ != Phase::meeting || launcher.ready) return;
  launcher.ready = ready;
  deadline_ = std::min(deadline_.value_or(now_ + ready.timeout), now_ + ready.timeout);
  if (++ready_ == own_.launchers) start_attempt();
}

void Coordinator::hear(Launcher& launcher, const Notice& notice) {
  if (phase_ != Phase::running) return;
  if (notice.kind != Notice::Kind::idle) {
    return publish(Notice{notice.kind, notice.signal, *launcher.index});
  }
  launcher.idleness = notice.idleness;
  compare_idleness();
}

void Coordinator::hear(Launcher& /*launcher*/, const Question& question) {
  if (phase_ == Phase::running) publish(question);
}

void Coordinator::compare_idleness() {
  Idleness least = Idleness::past_timeout;
  for (const auto& [token, launcher] : launchers_) {
    if (!launcher.concluded) least = std::min(least, launcher.idleness);
  }
  if (std::exchange(idleness_, least) == least) return;
  for (auto& [token, launcher] : launchers_) launcher.shared = false;
  publish(Notice{.kind = Notice::Kind::idle, .launcher = -1, .idleness = least});
}

void Coordinator::hear(Launcher& launcher, const Shared& /*shared*/) {
  if (phase_ != Phase::running || std::exchange(launcher.shared, true)) return;
  const auto has_shared = [](const auto& entry) {
    return entry.second.shared || entry.second.concluded;
  };
  if (std::ranges::all_of(launchers_, has_shared)) publish(Shared{});
}

void Coordinator::hear(Launcher& launcher, const Concluded& /*concluded*/) {
  if (phase_ != Phase::running || std::exchange(launcher.concluded, true)) return;
  if (++concluded_ < own_.launchers) return compare_idleness();
  phase_ = Phase::between;
  publish(Concluded{});
}

void Coordinator::hear(Launcher& launcher, const End& end) {
  const std::string name = dismiss(launcher);
  fail(std::max(end.code, kExitFailure),
       fmt::format("{} left the job{}{}", name, end.why.empty() ? "" : ": ", end.why));
}

void Coordinator::hear(Launcher& launcher, const Vanished& /*vanished*/) {
  fail(kExitTimeout,
       fmt::format(
           "lost {}: the connection was closed; its launcher was killed, or gave up on this one",
           dismiss(launcher)));
}

std::string Coordinator::dismiss(Launcher& launcher) {
  launcher.gone = true;
  --present_;
  return launcher.index ? name_of(launcher.hello, launcher.index) : name_of(launcher.hello);
}

void Coordinator::number_launchers() {
  // Keep the machine ranks that users gave, if they are all different. Otherwise go by arrival.
  if (std::ssize(claims_) == own_.launchers && claims_.rbegin()->first < own_.launchers) {
    for (const auto& [token, launcher] : launchers_) order_[launcher.hello.index] = token;
  }
  for (int index = 0; index < own_.launchers; ++index) launchers_[order_[index]].index = index;
  numbered_ = true;
}

void Coordinator::start_attempt() {
  if (!numbered_) number_launchers();
  std::vector<Hello> all;
  all.reserve(order_.size());
  for (const std::string& token : order_) all.push_back(launchers_[token].hello);
  if (const auto wrong = miscount(all)) return fail(kExitUsage, *wrong);

  const int port = launchers_[order_.front()].ready->port;
  for (Place& place : places_of(all, *launchers_[token_].index)) {
    const std::string& token = order_[place.index];
    launchers_[token].ready.reset();
    launchers_[token].idleness = Idleness::moving;
    launchers_[token].concluded = false;
    place.master_port = port;
    put_(key::place(token), place);
  }
  phase_ = Phase::running;
  ready_ = concluded_ = 0;
  idleness_ = Idleness::moving;
  deadline_.reset();
  publish(Met{});
}

void Coordinator::find_lost() {
  const auto silent = [this](const Launcher& launcher, double seconds) {
    return !launcher.gone && now_ - launcher.heard >= seconds;
  };
  if (std::ranges::none_of(launchers_, [&](const auto& entry) {
        return silent(entry.second, heartbeat_timeout_);
      })) {
    return;
  }
  // Those behind one cut link fell silent together, but last spoke at different times.
  text::Strings names;
  for (const std::string& token : order_) {
    Launcher& launcher = launchers_[token];
    if (silent(launcher, heartbeat_timeout_ * 0.7)) names.push_back(dismiss(launcher));
  }
  fail(kExitTimeout,
       fmt::format("lost {}: no heartbeat for {} (--heartbeat_timeout); a launcher died, or the "
                   "network between the machines is down",
                   text::list(names), text::duration(heartbeat_timeout_)));
}

void Coordinator::report_waiting() {
  if (ready_ == 0 || now_ - std::max(reported_at_, meeting_since_) < kReportGap) return;
  std::string report = who_is_missing();
  if (report == last_report_ && now_ - reported_at_ < kReminderGap) return;
  reported_at_ = now_;
  last_report_ = std::move(report);
  publish(Waiting{last_report_});
}

std::string Coordinator::who_is_missing() const {
  std::set<int> here;
  text::Strings hosts;
  for (const std::string& token : order_) {
    const Launcher& launcher = launchers_.at(token);
    if (!launcher.ready) continue;
    here.insert(launcher.index.value_or(launcher.hello.index));
    hosts.push_back(launcher.hello.host_name);
  }
  const std::string count = fmt::format("{} of {} {}s here", ready_, own_.launchers, unit_of(own_));
  if (own_.on_arrival && !numbered_) {
    return fmt::format("{} ({}), waiting for {} more", count, text::list(hosts),
                       own_.launchers - ready_);
  }
  std::vector<int> missing;
  for (int index = 0; index < own_.launchers; ++index) {
    if (!here.contains(index)) missing.push_back(index);
  }
  return fmt::format("{}, waiting for {}", count, text::ranges(missing));
}

void Coordinator::fail(int code, const std::string& why) {
  if (end_) return;
  end_ = End{code, why};
  // Between attempts, a launcher's going is how a job ends well.
  if (phase_ == Phase::between) return;
  phase_ = Phase::over;
  ended_at_ = now_;
  publish(*end_);
}

void Coordinator::publish(const Body& body) { put_(key::broadcast(broadcasts_++), body); }

}  // namespace accel::rendezvous
