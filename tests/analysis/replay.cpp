// Replays the evidence that launchers have recorded through lib/analysis and lib/render, with no
// processes. tests/verdicts/test_replay.py scores the results.
//
// Each line of standard input is one job: a JSON array with each launcher's list of events, as
// supervise::EvidenceLog wrote them. For each job, one line of standard output has the attempt's
// part of report.json, with the job's longest time without progress as "longest_idle".
#include <algorithm>
#include <iostream>
#include <map>

#include "analysis/progress.hpp"
#include "analysis/rank_evidence.hpp"
#include "render/report.hpp"

namespace {

using namespace accel;
using protocol::Json;

/// A launcher's idle time at one check. It is empty once the launcher's ranks have ended.
struct Reading {
  std::size_t launcher;
  std::optional<double> idle;
};
using Timeline = std::multimap<double, Reading>;

/// Makes the same calls as supervise::EvidenceCollector, and adds the idle times to `timeline`.
analysis::Outcome replay_launcher(const Json& events, std::size_t launcher, Timeline& timeline) {
  // JobState takes a much longer gap between checks to mean that accel itself was suspended.
  constexpr double kGapOfSuspension = 2;
  analysis::Progress progress;
  analysis::Outcome machine;
  std::vector<analysis::RankOutcome> ranks;
  double resumed_at = 0;
  for (const Json& event : events) {
    const std::string type = event.at("type");
    const Json& body = event.at("body");
    if (type == "began") {
      progress = {body.get<double>()};
    } else if (type == "check") {
      const auto check = body.get<analysis::ProgressCheck>();
      if (check.time - progress.checked_at > kGapOfSuspension) resumed_at = check.time;
      progress = check_progress(std::move(progress), check);
      timeline.insert({check.time, {launcher, std::min(progress.idle(), check.time - resumed_at)}});
    } else if (type == "snapshots") {
      progress = with_stall(std::move(progress), body.get<analysis::SnapshotRequest>());
    } else if (type == "rank") {
      ranks.push_back(analyze_rank(body.get<analysis::RankEvidence>(), progress.stall.has_value()));
    } else if (type == "machine") {
      machine = with_progress(body.get<analysis::Outcome>(), progress);
    }
  }
  timeline.insert({std::max(progress.began + machine.seconds, progress.checked_at), {launcher}});
  machine.ranks = std::move(ranks);
  return analysis::read_outcome(trimmed(machine));
}

/// A job is idle only for as long as all of its launchers that still have ranks are idle.
double longest_idle(const Timeline& timeline, std::size_t launchers) {
  std::map<std::size_t, double> idle;
  for (std::size_t launcher = 0; launcher < launchers; ++launcher) idle[launcher] = 0;
  double longest = 0;
  for (const auto& [time, reading] : timeline) {
    if (reading.idle) {
      idle[reading.launcher] = *reading.idle;
    } else {
      idle.erase(reading.launcher);
    }
    const auto least = std::ranges::min_element(idle, {}, [](auto& each) { return each.second; });
    if (least != idle.end()) longest = std::max(longest, least->second);
  }
  return longest;
}

Json replay_job(const Json& launchers) {
  Timeline timeline;
  analysis::Outcomes outcomes;
  for (const Json& events : launchers)
    outcomes.emplace_back(replay_launcher(events, outcomes.size(), timeline));
  const protocol::Report report = render::to_report(analysis::judge(outcomes));
  Json result = report.details;
  result["longest_idle"] = longest_idle(timeline, outcomes.size());
  return result;
}

}  // namespace

int main() try {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);)
    std::cout << replay_job(Json::parse(line)).dump() << '\n';
} catch (const std::exception& error) {
  std::cerr << "replay: " << error.what() << '\n';
  return 1;
}
