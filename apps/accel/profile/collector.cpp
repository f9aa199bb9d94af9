#include "profile/collector.hpp"

#include <algorithm>
#include <chrono>
#include <random>
#include <thread>

#include <fmt/format.h>

#include "base/events.hpp"
#include "base/log.hpp"
#include "base/os/error.hpp"
#include "base/text.hpp"

namespace accel {
namespace {

using MachineState = protocol::MachineProfile::State;

std::uint32_t random_number() { return std::random_device{}(); }

}  // namespace

bool ProfileCollector::Round::is_busy() const {
  return std::ranges::count(replies, MachineState::busy, &Reply::state) > 0;
}

ProfileCollector::ProfileCollector(const RunningJob& job, const std::vector<int>& ranks,
                                   double seconds)
    : job_(job), request_{.ranks = ranks, .seconds = seconds} {
  constexpr double kLongestWait = 600;
  const double deadline = now() + kLongestWait;
  for (bool has_said_so = false; !try_to_start();) {
    if (!std::exchange(has_said_so, true))
      log::info("waiting for another profile of job {} to end", job_.id());
    if (now() > deadline) {
      throw Error(fmt::format("other profiles have kept job {} busy for {}; try again later",
                              job_.id(), text::duration(kLongestWait)),
                  kExitTimeout);
    }
    // The wait is random, so that two commands do not keep taking machines from each other.
    std::this_thread::sleep_for(std::chrono::milliseconds(100 + random_number() % 400));
  }
}

ProfileCollector::Round ProfileCollector::ask(Action action) {
  constexpr double kTimeout = 5;
  request_.action = action;
  Round round{.sent = protocol::epoch_nanoseconds()};
  const auto machines = job_.ask_machines(wrap(request_), kTimeout);
  round.received = protocol::epoch_nanoseconds();
  for (const auto& [host, body] : machines) {
    auto reply = protocol::from_body<protocol::MachineProfile>(body);
    if (reply && !reply->ranks.empty()) {
      round.replies.push_back({std::move(*reply), host});
    } else {
      round.other_hosts.push_back(host);
    }
  }
  return round;
}

// Looks first whether the machines are free, because a start that is cancelled pauses the ranks.
bool ProfileCollector::try_to_start() {
  request_.profile = random_number();
  const Round survey = ask(Action::read);
  choose_ranks(survey);
  if (survey.is_busy()) return false;
  const Round start = ask(Action::start);
  if (start.is_busy()) {
    ask(Action::cancel);
    return false;
  }
  if (request_.ranks.empty() && !survey.other_hosts.empty())
    log::warn("the profile leaves out {}, where no ranks answer", text::list(survey.other_hosts));
  for (const Reply& reply : survey.replies) running_.insert(reply.ranks.front());
  take(start);
  return true;
}

/// Adds the chosen ranks to an empty profile, and divides the size of the trace among them.
void ProfileCollector::choose_ranks(const Round& round) {
  constexpr double kMostSamples = 20'000;
  constexpr int kMostEvents = 2'000'000;
  std::map<int, std::string> hosts;
  for (const Reply& reply : round.replies) {
    for (const int rank : reply.ranks) hosts[rank] = reply.host;
  }
  if (hosts.empty()) {
    const std::string state = job_.has_ended() ? "ended" : job_.summary().state;
    throw Error(fmt::format("job {0} has no ranks that answer, and its state is '{1}'; see 'accel "
                            "status {0}'",
                            job_.id(), state),
                kExitFailure);
  }
  std::vector<int> all;
  all.reserve(hosts.size());
  for (const auto& [rank, host] : hosts) all.push_back(rank);
  profile_ = {};
  for (const int rank : request_.ranks.empty() ? all : request_.ranks) {
    if (!hosts.contains(rank))
      throw Error(
          fmt::format("there is no rank {}; the job has the ranks {}", rank, text::ranges(all)));
    profile_.add_rank(rank, hosts[rank]);
  }
  const auto count = static_cast<int>(profile_.ranks().size());
  request_.interval = count * request_.seconds / kMostSamples;
  request_.most_events = kMostEvents / count;
}

// A machine that misses one round is given up, because its later pieces build on the lost ones. A
// machine whose ranks have restarted answers, but no longer knows the profile.
bool ProfileCollector::take(const Round& round) {
  const std::set<int> expected = std::exchange(running_, {});
  bool has_more = false;
  for (const Reply& reply : round.replies) {
    const bool runs = reply.state == MachineState::running;
    if (!expected.contains(reply.ranks.front()) || (!runs && reply.state != MachineState::done))
      continue;
    profile_.add(reply, round.sent, round.received);
    if (runs) running_.insert(reply.ranks.front());
    has_more |= reply.has_more;
  }
  return has_more;
}

analysis::Profile ProfileCollector::collect(const std::function<bool()>& is_interrupted) {
  constexpr double kTimeToSend = 600;
  const double deadline = now() + request_.seconds + kTimeToSend;
  while (!running_.empty() && now() < deadline) {
    const bool has_more = take(ask(is_interrupted() ? Action::finish : Action::read));
    if (!has_more && !running_.empty()) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return std::move(profile_);
}

}  // namespace accel
