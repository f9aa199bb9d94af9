#include "rendezvous/coordinator.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "base/text.hpp"
#include "rendezvous/roster.hpp"

namespace accel::rendezvous {
namespace {

constexpr double kReportGap = 1;
constexpr double kReminderGap = 60;
/// How long a job that failed to meet stays to say why to launchers that were started with it.
constexpr double kStragglersGrace = 0.5;
constexpr std::size_t kMostNames = 8;

constexpr auto kFull =
    "its job already has all its machines; check num_machines, or give this job another port";

std::string list(text::Strings names) {
  if (names.size() > kMostNames) {
    const std::size_t more = names.size() - kMostNames;
    names.resize(kMostNames);
    names.push_back(fmt::format("{} more", more));
  }
  return text::join(names, ", ");
}

}  // namespace

Coordinator::Coordinator(Hello own, std::string token, double heartbeat_timeout, Put put)
    : own_(std::move(own)),
      token_(std::move(token)),
      heartbeat_timeout_(heartbeat_timeout),
      put_(std::move(put)) {
  admit(token_, own_);
  put_(key::kGreeting, Greeting{.token = token_, .name = name_of(own_)});
}

void Coordinator::receive(const Letter& letter) {
  const auto found = members_.find(letter.from);
  const auto* hello = std::get_if<Hello>(&letter.message);
  if (found == members_.end()) {
    if (hello) admit(letter.from, *hello);
    return;
  }
  Member& member = found->second;
  if (member.gone) return;
  member.heard = now_;
  // The store's host is admitted first, before it knows its own addresses.
  if (hello && letter.from == token_ && !numbered_) member.hello = *hello;
  std::visit([&](const auto& message) { hear(member, message); }, letter.message);
}

void Coordinator::pass(double seconds) {
  now_ += seconds;
  find_lost();
  if (stage_ != Stage::meeting) return;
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
  return stage_ == Stage::over && !numbered_ && std::ssize(members_) < own_.launchers;
}

void Coordinator::admit(const std::string& token, const Hello& hello) {
  const bool ours = hello.run_id == own_.run_id;
  const bool straggler = ours && expects_stragglers();
  // Unanswered, it dials again when this store closes, and then finds that of its own job.
  if (stage_ == Stage::between || (stage_ == Stage::over && !straggler)) {
    held_.push_back(token);
    return;
  }
  if (!ours) {
    return refuse(token, fmt::format("it serves the job '{}', not '{}'; check --rdzv_id, or give "
                                     "this job another port",
                                     own_.run_id, hello.run_id));
  }
  if (numbered_) return refuse(token, kFull);

  const auto objected = objection(hello);
  members_[token] = {.hello = hello, .heard = now_};
  order_.push_back(token);
  claims_.try_emplace(hello.index, hello.host_name);
  ++present_;
  put_(key::answer(token),
       Answer{.next_news = straggler ? news_ - 1 : news_, .heartbeat_timeout = heartbeat_timeout_});
  if (objected) fail(kExitUsage, *objected);
}

std::optional<std::string> Coordinator::objection(const Hello& hello) const {
  if (auto difference = disagreement(own_, hello)) return difference;
  if (hello.on_arrival) {
    if (std::ssize(members_) < own_.launchers) return std::nullopt;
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

void Coordinator::hear(Member& member, const Ready& ready) {
  if (stage_ == Stage::between) {
    stage_ = Stage::meeting;
    meeting_since_ = now_;
    if (const auto end = std::exchange(end_, std::nullopt)) return fail(end->code, end->why);
    for (const std::string& token : std::exchange(held_, {})) refuse(token, kFull);
  }
  if (stage_ != Stage::meeting || member.ready) return;
  member.ready = ready;
  deadline_ = std::min(deadline_.value_or(now_ + ready.patience), now_ + ready.patience);
  if (++ready_ == own_.launchers) start_attempt();
}

void Coordinator::hear(Member& member, const Notice& notice) {
  if (stage_ == Stage::running) publish(Notice{*member.index, notice.text});
}

void Coordinator::hear(Member& member, const Concluded& /*concluded*/) {
  if (stage_ != Stage::running || std::exchange(member.concluded, true)) return;
  if (++concluded_ < own_.launchers) return;
  stage_ = Stage::between;
  publish(Concluded{});
}

void Coordinator::hear(Member& member, const End& end) {
  const std::string name = dismiss(member);
  fail(std::max(end.code, kExitFailure),
       fmt::format("{} left the job{}{}", name, end.why.empty() ? "" : ": ", end.why));
}

void Coordinator::hear(Member& member, const Vanished& /*vanished*/) {
  fail(kExitTimeout,
       fmt::format(
           "lost {}: the connection was closed; its launcher was killed, or gave up on this one",
           dismiss(member)));
}

std::string Coordinator::dismiss(Member& member) {
  member.gone = true;
  --present_;
  return member.index ? name_of(member.hello, member.index) : name_of(member.hello);
}

void Coordinator::number_members() {
  // Claims hold if they give each its own number. Otherwise the order of arrival does.
  if (std::ssize(claims_) == own_.launchers && claims_.rbegin()->first < own_.launchers) {
    for (const auto& [token, member] : members_) order_[member.hello.index] = token;
  }
  for (int index = 0; index < own_.launchers; ++index) members_[order_[index]].index = index;
  numbered_ = true;
}

void Coordinator::start_attempt() {
  if (!numbered_) number_members();
  std::vector<Hello> all;
  all.reserve(order_.size());
  for (const std::string& token : order_) all.push_back(members_[token].hello);
  if (const auto wrong = miscount(all)) return fail(kExitUsage, *wrong);

  const int port = members_[order_.front()].ready->port;
  for (Place& place : places_of(all, *members_[token_].index)) {
    const std::string& token = order_[place.index];
    members_[token].ready.reset();
    members_[token].concluded = false;
    place.master_port = port;
    put_(key::place(token), place);
  }
  stage_ = Stage::running;
  ready_ = concluded_ = 0;
  deadline_.reset();
  publish(Met{});
}

void Coordinator::find_lost() {
  const auto silent = [this](const Member& member, double seconds) {
    return !member.gone && now_ - member.heard >= seconds;
  };
  if (std::ranges::none_of(
          members_, [&](const auto& entry) { return silent(entry.second, heartbeat_timeout_); })) {
    return;
  }
  // Those behind one cut link fell silent together, but last spoke at different times.
  text::Strings names;
  for (const std::string& token : order_) {
    Member& member = members_[token];
    if (silent(member, heartbeat_timeout_ * 0.7)) names.push_back(dismiss(member));
  }
  fail(kExitTimeout,
       fmt::format("lost {}: no heartbeat for {} (--heartbeat_timeout); a launcher died, or the "
                   "network between the machines is down",
                   list(names), text::duration(heartbeat_timeout_)));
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
    const Member& member = members_.at(token);
    if (!member.ready) continue;
    here.insert(member.index.value_or(member.hello.index));
    hosts.push_back(member.hello.host_name);
  }
  const std::string count = fmt::format("{} of {} {}s here", ready_, own_.launchers, unit_of(own_));
  if (own_.on_arrival && !numbered_) {
    return fmt::format("{} ({}), waiting for {} more", count, list(hosts), own_.launchers - ready_);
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
  if (stage_ == Stage::between) return;
  stage_ = Stage::over;
  ended_at_ = now_;
  publish(*end_);
}

void Coordinator::publish(const Message& news) { put_(key::news(news_++), news); }

}  // namespace accel::rendezvous
