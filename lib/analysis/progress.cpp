#include "analysis/progress.hpp"

#include <algorithm>
#include <utility>

namespace accel::analysis {
namespace {

/// A rank that leaves a heartbeat request unanswered for this many seconds counts as unable to
/// answer, as when one of its threads holds the GIL.
constexpr double kLongSilence = 1;
/// For up to this many seconds, importing modules does not count towards a hang. A cluster's file
/// system can make imports take minutes.
constexpr double kLongestImport = 600;
/// For up to this many seconds, Python's shutdown does not count towards a hang. It takes seconds
/// with torch loaded.
constexpr double kLongestExit = 30;
/// A longer gap between two signs of progress does not count as productive time.
constexpr double kLongestStep = 120;

/// Updates `rank`, and returns when it last made progress; 0 if it never has.
double last_progress(Progress::Rank& rank, const RankActivity& activity, double time) {
  for (const auto& [received_at, heartbeat, progress_before, from_trainer] : activity.heartbeats) {
    if (heartbeat.progress != progress_before) rank.progress_at = received_at;
    if (from_trainer && !heartbeat.stalled && !heartbeat.timed_out) rank.moved_at = received_at;
  }
  const protocol::Heartbeat& latest = activity.latest;
  const bool answers = activity.connected && activity.silence <= kLongSilence;
  // A main thread that stands still may be waiting for a child process that does the work. So count
  // the rank as moving if its children have made write calls since the last check.
  if (answers && !latest.timed_out && latest.stalled && !latest.waiting &&
      std::exchange(rank.writes_by_others, activity.writes_by_others) !=
          activity.writes_by_others) {
    rank.moved_at = time;
  }
  // Output counts as progress only up to when the main thread last moved. If the rank sends no
  // heartbeats, that is not known and all output counts, unless NCCL has timed out.
  const double output_counts_until = answers || latest.timed_out ? rank.moved_at : time;
  return std::max(
      {rank.progress_at, activity.ended_at, std::min(activity.output_at, output_counts_until)});
}

}  // namespace

double Progress::idle() const {
  const double seconds = checked_at - std::max(worked_at.value_or(began), excused_at);
  // Until the first progress, time counts half, so that a job gets twice as long to start up.
  return worked_at ? seconds : seconds / 2;
}

Progress check_progress(Progress progress, const ProgressCheck& check) {
  double latest = 0;
  std::uint64_t beats = 0;
  bool importing = false;
  bool excused = check.paused || check.held_up;
  progress.ranks.resize(check.ranks.size());
  for (std::size_t slot = 0; const RankActivity& activity : check.ranks) {
    latest = std::max(latest, last_progress(progress.ranks[slot++], activity, check.time));
    beats += activity.beats;
    importing |= activity.importing;
    excused |= activity.prompting || activity.exiting_for.value_or(kLongestExit) < kLongestExit;
  }
  if (std::exchange(progress.beats, beats) != beats) latest = check.time;
  if (importing && !check.paused) progress.importing += check.time - progress.checked_at;
  progress.checked_at = check.time;

  if (latest > progress.worked_at.value_or(0)) {
    const double step = latest - std::max(progress.worked_at.value_or(latest), progress.excused_at);
    const bool warned = progress.stall && progress.stall->warned;
    if (step > 0 && step < kLongestStep && !warned) progress.productive += step;
    progress.worked_at = latest;
    progress.stall.reset();
  }
  excused |= importing && check.time - progress.worked_at.value_or(progress.began) < kLongestImport;
  if (excused) progress.excused_at = check.time;
  return progress;
}

Progress with_stall(Progress progress, const SnapshotRequest& request) {
  const double idle = request.time - progress.worked_at.value_or(progress.began);
  progress.stall = {.idle = idle,
                    .has_output = request.output_at > request.time - idle / 2,
                    .warned = request.for_warning || (progress.stall && progress.stall->warned)};
  return progress;
}

Outcome with_progress(Outcome machine, const Progress& progress) {
  const Progress::Stall stall = progress.stall.value_or(Progress::Stall{});
  machine.productive = progress.productive;
  machine.importing = progress.importing;
  machine.idle = stall.idle;
  machine.has_output = stall.has_output;
  machine.warned = stall.warned;
  return machine;
}

bool is_watchdog_output(std::string_view bytes) {
  return text::contains(bytes, "NCCL.cpp:") || text::contains(bytes, "FlightRecorder");
}

}  // namespace accel::analysis
