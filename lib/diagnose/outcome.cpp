#include "diagnose/outcome.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "base/message.hpp"
#include "base/os/error.hpp"
#include "base/text.hpp"

namespace accel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExitStatus, code, signal)

namespace contract {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Progress, beats, step, collectives, collective)
}

namespace diagnose {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LastWords, text, is_error, blames_peer)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankOutcome, rank, device, pid, status, ended, signalled, words,
                                   progress, state)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, host, seconds, ranks, store_port, stop_signal,
                                   hung_after, start_error, start_exit_code, oom_kills,
                                   memory_limit, shm_size, shm_free)

std::string RankRef::name() const {
  return fmt::format("rank {} ({}, {}, pid {})", rank->rank, machine->host, rank->device,
                     rank->pid);
}

std::string name_ranks(const RankRefs& ranks) {
  std::vector<int> numbers;
  for (const RankRef& ref : ranks) numbers.push_back(ref->rank);
  return (ranks.size() == 1 ? "rank " : "ranks ") + text::ranges(numbers);
}

std::vector<RankRefs> group_by_words(const RankRefs& ranks) {
  std::vector<RankRefs> groups;
  std::map<std::string, std::size_t> places;
  for (const RankRef& ref : ranks) {
    const auto [place, is_new] = places.emplace(fingerprint(ref->words.text), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(ref);
  }
  return groups;
}

std::string encode(Outcome outcome, std::size_t budget) {
  std::ranges::stable_sort(outcome.ranks, {}, [](const RankOutcome& rank) {
    return std::tuple(rank.signalled, rank.words.blames_peer, rank.ended);
  });
  for (RankOutcome& rank : outcome.ranks) {
    if (rank.words.text.size() > budget) rank.words.text.clear();
    budget -= rank.words.text.size();
  }
  return message::encode(outcome);
}

Outcome decode(std::string_view bytes) {
  return message::decode<Outcome>(bytes, bytes.size())
      .value_or(Outcome{
          .host = "another machine",
          .start_error = "its outcome is unreadable; run the same version of accel everywhere",
          .start_exit_code = kExitFailure});
}

}  // namespace diagnose
}  // namespace accel
