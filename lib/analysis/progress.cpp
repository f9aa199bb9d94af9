#include "analysis/progress.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace accel::analysis {
namespace {

/// A rank that leaves a heartbeat request unanswered for this many seconds counts as unable to
/// answer, as when one of its threads holds the GIL.
constexpr double kLongSilence = 1;
/// For up to this many seconds, an import that is at work does not count towards a hang. A
/// cluster's file system can make imports take minutes.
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

/// Updates `last`, and returns whether a rank's import is at work: it uses the CPU or a disk, or
/// has got to another module. An import that polls for a lock does none of these.
bool import_works(std::optional<Progress::Import>& last, const RankActivity& activity,
                  double time) {
  // The kernel counts CPU time in hundredths of a second, so less than kEnoughCpu says nothing yet.
  constexpr double kEnoughCpu = 0.05, kShareOfPolling = 0.05, kBytesOfLogging = 64 << 10;
  if (!activity.importing) last.reset();
  if (!activity.importing || !activity.use) return activity.importing;
  const Progress::Import current{time, *activity.use, activity.latest.modules};
  if (!last) {
    last = current;
    return true;
  }
  // The sums fall when a child process, such as a compiler, ends.
  const double cpu = std::abs(current.use.cpu_seconds - last->use.cpu_seconds);
  const double bytes = std::abs(current.use.disk_bytes - last->use.disk_bytes);
  // A look at a lock on a network disk is such a wait too, but seldom at two checks in a row.
  const bool waited_before = std::exchange(last->use.waits_for_disk, current.use.waits_for_disk);
  const bool works = cpu >= std::max(kEnoughCpu, kShareOfPolling * (time - last->time)) ||
                     bytes >= kBytesOfLogging || current.modules != last->modules ||
                     (waited_before && current.use.waits_for_disk);
  if (works || cpu >= kEnoughCpu) last = current;
  return works;
}

}  // namespace

double Progress::idle() const {
  const double seconds =
      checked_at - std::max({worked_at.value_or(began), excused_at, profiled_at});
  // Until the first progress, time counts half, so that a job gets twice as long to start up.
  return worked_at || import_is_stuck ? seconds : seconds / 2;
}

Progress check_progress(Progress progress, const ProgressCheck& check) {
  double latest = 0;
  std::uint64_t beats = 0;
  bool importing = false, import_is_at_work = false;
  bool excused = check.paused || check.held_up;
  progress.ranks.resize(check.ranks.size());
  for (std::size_t slot = 0; const RankActivity& activity : check.ranks) {
    Progress::Rank& rank = progress.ranks[slot++];
    latest = std::max(latest, last_progress(rank, activity, check.time));
    import_is_at_work |= import_works(rank.import, activity, check.time);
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
  progress.import_is_stuck = importing && !import_is_at_work;
  excused |= import_is_at_work &&
             check.time - progress.worked_at.value_or(progress.began) < kLongestImport;
  if (check.profiled) progress.profiled_at = check.time;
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
