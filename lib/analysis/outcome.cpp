#include "analysis/outcome.hpp"

#include <algorithm>
#include <csignal>

#include "base/os/error.hpp"

namespace accel::analysis {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoreDeath, pid, status)

static void to_json(nlohmann::json& json, const RankOutcome& rank) {
  json = static_cast<const RankProcess&>(rank);
  json["error"] = rank.error;
  json["snapshot"] = rank.snapshot;
}

static void from_json(const nlohmann::json& json, RankOutcome& rank) {
  json.get_to<RankProcess>(rank);
  json.at("error").get_to(rank.error);
  json.at("snapshot").get_to(rank.snapshot);
}

#define ACCEL_OUTCOME_FIELDS                                                                       \
  host, python, seconds, productive, importing, machines, world_size, store_port, stop_signal,     \
      hung_after, idle, warned, has_output, start_error, start_exit_code, oom_kills, memory_limit, \
      shm_size, shm_free, gpu_faults, cut_orphans, store_death, steps, checkpoint, trainings,      \
      findings, timings, peak_memory

void to_json(nlohmann::json& nlohmann_json_j, const Outcome& nlohmann_json_t) {
  NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, ACCEL_OUTCOME_FIELDS))
  nlohmann_json_j.update(share_stacks(nlohmann_json_t.ranks));
}

void from_json(const nlohmann::json& nlohmann_json_j, Outcome& nlohmann_json_t) {
  const Outcome nlohmann_json_default_obj;
  NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM_WITH_DEFAULT, ACCEL_OUTCOME_FIELDS))
  restore_stacks(nlohmann_json_j).get_to(nlohmann_json_t.ranks);
}

namespace {

void fit_error(RankError& error, SizeBudget& budget) {
  if (!budget.take(error.messages().size())) {
    error = {.is_fatal = error.is_fatal, .has_traceback = error.has_traceback, .kind = error.kind};
  }
  for (Raised& raised : error.exceptions) budget.fit(raised.exception.stack);
  budget.fit(error.stack);
}

}  // namespace

bool is_consequence(const RankOutcome& rank) {
  // An uncaught C++ exception ends in SIGABRT. No other signal can be another rank's doing.
  const int signal = rank.status.signal;
  return rank.error.kind != ErrorKind::own && (signal == 0 || signal == SIGABRT || rank.signalled);
}

Outcome trimmed(Outcome outcome, std::size_t budget) {
  std::ranges::stable_sort(outcome.ranks, {}, [](const RankOutcome& rank) {
    return std::tuple(rank.signalled, !rank.snapshot.waits.empty(),
                      rank.error.kind != ErrorKind::own, rank.ended);
  });
  // Only the whole attempt's times matter at its end.
  for (RankTiming& timing : outcome.timings) timing.recent = {};
  SizeBudget left(budget);
  for (RankOutcome& rank : outcome.ranks) {
    fit_error(rank.error, left);
    fit_stacks(rank.snapshot, left);
    if (rank.snapshot.handling) fit_error(*rank.snapshot.handling, left);
  }
  return outcome;
}

Outcome read_outcome(const nlohmann::json& body) {
  const auto is_signal = [](int number) { return number >= 0 && number < NSIG; };
  const auto has_valid_status = [&](const RankOutcome& rank) {
    return is_signal(rank.status.signal) && rank.status.code >= 0 && rank.status.code <= 255;
  };
  auto outcome = protocol::from_body<Outcome>(body);
  if (outcome && is_signal(outcome->stop_signal) &&
      std::ranges::all_of(outcome->ranks, has_valid_status))
    return std::move(*outcome);
  return {.host = "another machine",
          .start_error =
              "accel cannot read the result that it sent; run the same version of accel on every "
              "machine",
          .start_exit_code = kExitFailure};
}

std::vector<int> rank_numbers(const RankRefs& ranks) {
  std::vector<int> numbers;
  for (const RankRef& ref : ranks) numbers.push_back(ref->rank);
  return numbers;
}

}  // namespace accel::analysis
