#include "analysis/status.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "analysis/stacks.hpp"
#include "base/os/error.hpp"
#include "base/text.hpp"
#include "config/row.hpp"
#include "contract/json.hpp"

namespace accel::analysis {
namespace {

int plausible_attempt(int attempt) { return std::clamp(attempt, 0, 1 << 30); }

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankStatus, rank, pid, device, state, call, collectives, rate,
                                   memory, cpu, gpu, gpu_memory, output, site, exit, snapshot,
                                   wait_statistics, worker_memory, timing)

#define ACCEL_MACHINE_STATUS_FIELDS                                                             \
  host, state, awaited, changes, attempt, restarts, max_restarts, world_size, productive, idle, \
      warned, outcome, redone, steps, checkpoints, findings, history

void to_json(nlohmann::json& nlohmann_json_j, const MachineStatus& nlohmann_json_t) {
  NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, ACCEL_MACHINE_STATUS_FIELDS))
  nlohmann_json_j.update(share_stacks(nlohmann_json_t.ranks));
}

void from_json(const nlohmann::json& nlohmann_json_j, MachineStatus& nlohmann_json_t) {
  NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM, ACCEL_MACHINE_STATUS_FIELDS))
  restore_stacks(nlohmann_json_j).get_to(nlohmann_json_t.ranks);
}

JobStatus::JobStatus(const StatusReplies& replies) : info(replies.info), seconds(replies.seconds) {
  constexpr double kLongWait = 5;
  const MachineStatus* lead = nullptr;
  std::optional<double> idle;
  bool warned = false;
  for (const MachineStatus& machine : replies.machines) {
    for (const RankStatus& rank : machine.ranks) ranks.push_back({rank, machine.host});
    if (machine.state.empty()) {
      silent_hosts.push_back(machine.host);
      continue;
    }
    if (machine.state == "spare") spares.push_back(machine.host);
    // The job's state is copied from one machine, `lead`. A machine that stands by without ranks,
    // or whose ranks have finished, is chosen only if there is no other.
    if (!lead || (lead->state == "ending" && machine.state != "spare") || lead->state == "spare")
      lead = &machine;
    if (machine.idle >= 0) idle = std::min(idle.value_or(machine.idle), machine.idle);
    warned |= machine.warned;
    if (seconds > 0)
      productive = std::clamp((machine.productive - machine.redone) / seconds, productive, 1.0);
    if (machine.steps.step > steps.step) steps = machine.steps;
    if (checkpoints.empty()) checkpoints = machine.checkpoints;
    if (machine.history.size() > history.size()) history = machine.history;
    add_findings(findings, machine.findings);
  }
  if (!lead) return;
  state = lead->state;
  awaited = lead->awaited;
  changes = lead->changes;
  attempt = plausible_attempt(lead->attempt);
  restarts = lead->restarts;
  max_restarts = lead->max_restarts;

  std::set<int> listed;
  for (const Rank& rank : ranks) listed.insert(rank.rank);
  for (int rank = 0; rank < std::min(lead->world_size, config::kMostRanks); ++rank) {
    if (!listed.contains(rank))
      ranks.push_back({{rank}, silent_hosts.size() == 1 ? silent_hosts[0] : ""});
  }
  std::ranges::sort(ranks, {}, &Rank::rank);

  std::map<int, const WaitStatistics*> statistics;
  bool blocked = false;
  for (const Rank& rank : ranks) {
    statistics[rank.rank] = &rank.wait_statistics;
    blocked |= rank.state == "waiting" || rank.state == "stopped";
  }
  seems_stuck = state == "running" && (warned || (blocked && idle >= kLongWait));
  pace = recent_pace(timings_of(ranks), steps);
  const bool is_debugged = std::ranges::count(ranks, "breakpoint", &Rank::state) > 0;
  if (!seems_stuck && !is_debugged) stragglers = find_stragglers(statistics);
  if (seems_stuck || is_debugged) pace.bottleneck.reset();
}

std::int64_t JobStatus::memory() const {
  std::int64_t sum = -1;
  for (const Rank& rank : ranks) {
    if (rank.memory >= 0) sum = bounded(std::max<std::int64_t>(sum, 0) + bounded(rank.memory));
  }
  return sum;
}

std::optional<JobStatus> ended_job(std::string_view bytes, const std::string& folder,
                                   const std::string& if_unfinished) try {
  using nlohmann::json;
  const json report = contract::parse_json(bytes);
  const auto text_of = [](const json& object, const char* key) {
    return text::printable(object.value(key, ""));
  };
  // The fields are set one by one, here and below, because g++ destroys a nested part twice if a
  // later part of an aggregate initialiser throws.
  StatusReplies replies;
  replies.info.id = text_of(report, "id");
  replies.info.command = text_of(report, "command");
  replies.info.started = text_of(report, "started");
  replies.info.logs = folder;
  replies.info.directory = text_of(report, "directory");
  replies.seconds = report.value("total_seconds", report.value("seconds", 0.0));
  JobStatus job(replies);
  job.max_restarts = -1;
  job.verdict = text_of(report, "text");
  job.productive = report.value("productive", 0.0);
  const auto number_of = [&](const char* key) {
    return report.value(key, json()).is_number() ? report[key].get<std::int64_t>() : -1;
  };
  job.steps = {.step = number_of("step"), .total = number_of("total_steps")};
  const auto keep_recent = [](auto& lines, auto line) {
    constexpr std::size_t kRecent = 3;
    if (lines.size() == kRecent) lines.erase(lines.begin());
    lines.push_back(std::move(line));
  };
  const bool is_final = report.value("final", report.contains("result"));
  const json attempts = report.value("attempts", json::array());
  job.restarts = 0;
  for (const json& attempt : attempts) {
    job.attempt = plausible_attempt(attempt.value("attempt", 0));
    const std::string result = text_of(attempt, "result"), headline = text_of(attempt, "headline");
    const bool is_last = &attempt == &attempts.back();
    job.restarts += !is_last && result != "regrouped";
    std::string& line = job.attempts.emplace_back(
        fmt::format("{} attempt {}: {}", text_of(attempt, "started"), job.attempt + 1,
                    headline.empty() ? result : headline));
    // The verdict is about the last attempt, unless the job was stopped or killed after that one.
    if (is_last && is_final && result == text_of(report, "result") &&
        job.verdict.starts_with(headline)) {
      if (attempts.size() == 1) job.attempts.clear();
    } else if (const json cause = attempt.value("cause", json()); cause.is_object()) {
      const std::string error = text::last_line(text_of(cause, "error"));
      if (!error.empty()) line += "\n  " + safe_line(text::trim(error), 200);
    }
  }
  for (const json& change : report.value("changes", json::array()))
    keep_recent(job.changes, text_of(change, "time") + " " + text_of(change, "text"));
  for (const json& event : report.value("checkpoints", json::array())) {
    CheckpointEvent checkpoint = event;
    checkpoint.time = text::printable(checkpoint.time);
    checkpoint.text = text::printable(checkpoint.text);
    keep_recent(job.checkpoints, checkpoint);
  }
  add_findings(job.findings, report.value("findings", Findings{}));
  if (!is_final) {
    job.verdict = if_unfinished;
    return job;
  }
  job.state = text_of(report, "result");
  job.summary = report.value("summary", json()).is_string() ? text_of(report, "summary") : "";
  job.pace = {
      .steps_per_second = report.value("steps_per_second", std::optional<double>()).value_or(-1),
      .loss = report.value("loss", std::optional<double>()),
      .shares = report.value("time_share", std::optional<TimeShares>())};
  job.last_bottleneck = report.value("bottleneck", json());
  job.exit_code = report.at("exit_code").get<int>();
  for (const json& rank : report.value("ranks", json::array())) {
    const int code = rank.at("exit_code");
    const bool failed = code != 0 && rank.at("part") != "stopped";
    const json& signal = rank.at("signal");
    JobStatus::Rank& entry = job.ranks.emplace_back();
    entry.rank = rank.at("rank");
    entry.pid = rank.at("pid");
    entry.device = text_of(rank, "device");
    entry.state = failed ? "failed" : "exited";
    const bool has_signal = !signal.is_null() && code > kExitSignalBase;
    entry.exit = has_signal ? ExitStatus{.signal = code - kExitSignalBase} : ExitStatus{code};
    entry.host = text_of(rank, "host");
  }
  std::ranges::sort(job.ranks, {}, &JobStatus::Rank::rank);
  return job;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

}  // namespace accel::analysis
