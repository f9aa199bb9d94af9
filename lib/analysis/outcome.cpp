#include "analysis/outcome.hpp"

#include <algorithm>
#include <csignal>
#include <map>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "base/text.hpp"

namespace accel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExitStatus, code, signal)

namespace analysis {

NLOHMANN_JSON_SERIALIZE_ENUM(Trouble, {{Trouble::own, "own"},
                                       {Trouble::lost_peer, "lost_peer"},
                                       {Trouble::timeout, "timeout"},
                                       {Trouble::mismatch, "mismatch"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankError, text, is_error, has_traceback, trouble)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Wait, kind, shapes, site, number, group, members)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankSnapshot, state, over, site, stack, others, handling, waits,
                                   waits_for_gpu, passed, entered, step, claimed_rank,
                                   claimed_world_size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankOutcome, rank, device, pid, status, ended, signalled,
                                   lingered, stop_requested, killed, cut_save, words, position)
#define ACCEL_OUTCOME_FIELDS                                                                       \
  host, seconds, productive, importing, ranks, machines, world_size, store_port, stop_signal,      \
      hung_after, idle, warned, has_output, start_error, start_exit_code, oom_kills, memory_limit, \
      shm_size, shm_free, gpu_faults, cut_orphans, store_death

void to_json(nlohmann::json& nlohmann_json_j, const Outcome& nlohmann_json_t) {
  NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, ACCEL_OUTCOME_FIELDS))
}

void from_json(const nlohmann::json& nlohmann_json_j, Outcome& nlohmann_json_t) {
  NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM, ACCEL_OUTCOME_FIELDS))
}

bool is_consequence(const RankOutcome& rank) {
  // An abort is how an uncaught C++ exception ends; other signals are nobody else's doing.
  const int signal = rank.status.signal;
  return rank.words.trouble != Trouble::own && (signal == 0 || signal == SIGABRT || rank.signalled);
}

std::string RankRef::name() const {
  return fmt::format("rank {} ({}, {}, pid {})", rank->rank, machine->host, rank->device,
                     rank->pid);
}

std::string name_ranks(const RankRefs& ranks) {
  std::vector<int> numbers;
  for (const RankRef& ref : ranks) numbers.push_back(ref->rank);
  return (ranks.size() == 1 ? "rank " : "ranks ") + text::ranges(numbers);
}

std::vector<RankRefs> group_by(const RankRefs& ranks,
                               const std::function<std::string(const RankOutcome&)>& key) {
  std::vector<RankRefs> groups;
  std::map<std::string, std::size_t> places;
  for (const RankRef& ref : ranks) {
    const auto [place, is_new] = places.emplace(key(*ref.rank), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(ref);
  }
  return groups;
}

Outcome trimmed(Outcome outcome, std::size_t budget) {
  std::ranges::stable_sort(outcome.ranks, {}, [](const RankOutcome& rank) {
    return std::tuple(rank.signalled, !rank.position.waits.empty(),
                      rank.words.trouble != Trouble::own, rank.ended);
  });
  for (RankOutcome& rank : outcome.ranks) {
    for (std::string* text :
         {&rank.words.text, &rank.position.stack, &rank.position.others, &rank.position.handling}) {
      if (text->size() > budget) text->clear();
      budget -= text->size();
    }
  }
  return outcome;
}

Outcome read_outcome(const nlohmann::json& body) {
  const auto is_signal = [](int number) { return number >= 0 && number < NSIG; };
  const auto has_a_status = [&](const RankOutcome& rank) {
    return is_signal(rank.status.signal) && rank.status.code >= 0 && rank.status.code <= 255;
  };
  auto outcome = protocol::from_body<Outcome>(body);
  if (outcome && is_signal(outcome->stop_signal) &&
      std::ranges::all_of(outcome->ranks, has_a_status))
    return std::move(*outcome);
  return {.host = "another machine",
          .start_error = "its outcome is unreadable; run the same version of accel everywhere",
          .start_exit_code = kExitFailure};
}

}  // namespace analysis
}  // namespace accel
