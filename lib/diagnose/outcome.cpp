#include "diagnose/outcome.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/os/error.hpp"
#include "base/text.hpp"

namespace accel::diagnose {
namespace {

using nlohmann::json;

// The fields that travel, for both directions. They go as arrays, which keeps a thousand ranks
// small.

template <typename Rank, typename Visit>
void each_rank_field(Rank& rank, Visit visit) {
  visit(rank.rank, rank.device, rank.pid, rank.status.code, rank.status.signal, rank.ended,
        rank.signalled, rank.words.text, rank.words.is_error, rank.words.blames_peer,
        rank.progress.beats, rank.progress.step, rank.progress.collectives,
        rank.progress.collective, rank.state, rank.silent_for);
}

template <typename Machine, typename Visit>
void each_machine_field(Machine& machine, Visit visit) {
  visit(machine.host, machine.seconds, machine.stop_signal, machine.hung_after, machine.start_error,
        machine.start_exit_code, machine.oom_kills, machine.memory_limit, machine.shm_size,
        machine.shm_free);
}

auto writer(json& array) {
  return [&](const auto&... fields) { (array.push_back(fields), ...); };
}

auto reader(const json& array) {
  return [&](auto&... fields) {
    std::size_t next = 0;
    const auto read = [&]<typename Field>(Field& field) {
      array.at(next++).get_to(field);
      if constexpr (std::is_same_v<Field, std::string>) field = text::printable(field);
    };
    (read(fields), ...);
  };
}

}  // namespace

std::string Witness::name() const {
  return fmt::format("rank {} ({}, {}, pid {})", rank->rank, machine->host, rank->device,
                     rank->pid);
}

std::string name_ranks(const Witnesses& ranks) {
  std::vector<int> numbers;
  for (const Witness& witness : ranks) numbers.push_back(witness->rank);
  return (ranks.size() == 1 ? "rank " : "ranks ") + text::ranges(numbers);
}

std::vector<Witnesses> group_by_words(const Witnesses& ranks) {
  std::vector<Witnesses> groups;
  std::map<std::string, std::size_t> places;
  for (const Witness& witness : ranks) {
    const auto [place, is_new] = places.emplace(fingerprint(witness->words.text), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(witness);
  }
  return groups;
}

std::string encode(const Outcome& outcome, std::size_t budget) {
  json message;
  each_machine_field(outcome, writer(message["machine"]));
  std::vector<RankOutcome> ranks = outcome.ranks;
  std::ranges::stable_sort(ranks, {}, [](const RankOutcome& rank) {
    return std::tuple(rank.signalled, rank.words.blames_peer, rank.ended);
  });
  json& list = message["ranks"] = json::array();
  for (RankOutcome& rank : ranks) {
    if (rank.words.text.size() > budget) rank.words.text.clear();
    budget -= rank.words.text.size();
    each_rank_field(rank, writer(list.emplace_back()));
  }
  return message.dump(-1, ' ', false, json::error_handler_t::replace);
}

Outcome decode(std::string_view message) {
  try {
    const json parsed = json::parse(message);
    Outcome outcome;
    each_machine_field(outcome, reader(parsed.at("machine")));
    for (const json& fields : parsed.at("ranks")) {
      each_rank_field(outcome.ranks.emplace_back(), reader(fields));
    }
    return outcome;
  } catch (const json::exception&) {
    return {.host = "another machine",
            .start_error = "its outcome is unreadable; run the same version of accel everywhere",
            .start_exit_code = kExitFailure};
  }
}

}  // namespace accel::diagnose
