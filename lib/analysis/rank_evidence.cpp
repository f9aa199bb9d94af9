#include "analysis/rank_evidence.hpp"

#include <algorithm>

namespace accel::analysis {
namespace {

constexpr std::size_t kLinesOfLongTraceback = 60;

/// Returns the end of the observed program if that is also why the rank ended, or else null. A
/// wrapper may go on after its program has failed, and end for a reason of its own.
const ProgramEnd* end_of_rank(const RankEvidence& evidence) {
  constexpr double kTimeForWrapperToExit = 5;
  if (!evidence.end) return nullptr;
  const ProgramEnd& end = *evidence.end;
  const bool same_code = end.ending.code == evidence.process.status.code && end.ending.code != 0;
  const bool exited_soon = end.closed_at && evidence.time - *end.closed_at < kTimeForWrapperToExit;
  const bool passed_on = same_code && (end.is_late || exited_soon);
  return !end.is_wrapped || evidence.exit_overdue || passed_on ? &end : nullptr;
}

/// True if the reported exception is why the program ended. A program may also call exit, for a
/// reason that it prints, from inside the handler of an exception that it got over long ago.
bool ended_by_exception(const ProgramEnd& end) {
  constexpr std::size_t kStartOfMessage = 40;
  const protocol::Ending& ending = end.ending;
  if (ending.chain.empty()) return false;
  if (ending.exit.empty()) return true;
  const std::string& message = ending.chain.back().message;
  const std::string start = message.substr(0, std::min(kStartOfMessage, message.find('\n')));
  const std::string recent = last_lines(end.output, kLinesOfLongTraceback);
  return text::contains(recent, text::printable(start)) || !sounds_fatal(text::last_line(recent)) ||
         error_from_exceptions(ending.chain).kind != ErrorKind::own;
}

void take_exceptions(const RankEvidence& evidence, const ProgramEnd& end, RankOutcome& rank) {
  rank.error = error_from_exceptions(end.ending.chain, end.ending.members);
  // An exception that comes after accel's signal is only the rank's answer to that signal.
  rank.error.is_fatal = !rank.signalled || evidence.failed_at;
  // A wrapper that printed something after its program's end may have failed for its own reason.
  if (end.is_wrapped && end.closed_at && evidence.output_at > *end.closed_at) {
    const std::string last_line = last_lines(evidence.output, 1);
    if (!last_line.starts_with("[")) rank.error.later_line = last_line;
  }
  // A rank that raises just after its snapshot was taken was already failing, and was not stuck.
  const bool raised_at_once =
      evidence.capture && evidence.failed_at.value_or(evidence.time) < evidence.capture->time + 1;
  if (raised_at_once || rank.snapshot.stack.empty())
    rank.snapshot = rank_snapshot({{{.stack = end.ending.chain.front().stack}}, end.ending.groups});
}

/// Takes the rank's stacks from a crash dump, if its output holds one.
void take_dumped_stacks(const RankEvidence& evidence, RankOutcome& rank) {
  auto threads = dumped_threads(evidence.output);
  if (!threads) return;
  if (!threads->empty() && !threads->front().stack.empty())
    threads->front().stack.front().code = evidence.dumped_code;
  RankSnapshot dumped = rank_snapshot({std::move(*threads)});
  RankSnapshot& snapshot = rank.snapshot;
  snapshot.unresponsive = false;
  snapshot.site = std::move(dumped.site);
  snapshot.stack = std::move(dumped.stack);
  snapshot.helpers = std::move(dumped.helpers);
  if (!evidence.aborted) return;
  if (snapshot.entered.empty()) snapshot.waits = std::move(dumped.waits);
  // The dump's first line only names the signal with which accel asked for the dump.
  text::Strings& lines = rank.error.lines;
  if (lines.size() > (rank.error.stack.empty() ? 1U : 0U)) lines.erase(lines.begin());
}

void take_output(const RankEvidence& evidence, const ProgramEnd* end, RankOutcome& rank) {
  using By = RankEnd::By;
  const bool has_signal = rank.status.signal != 0;
  const bool is_healthy = evidence.running && !evidence.failed_at;
  const By by = rank.signalled || is_healthy ? By::accel : has_signal ? By::signal : By::exit;
  rank.error = error_from_output(end && !has_signal ? end->output : evidence.output,
                                 {by, evidence.observed});

  const Frame* exit = end ? users_frame(end->ending.exit) : nullptr;
  if (exit && by == By::exit && !rank.error.is_fatal && library_of(exit->file).empty())
    rank.error.exit_call = safe_stack({*exit}).front();
  if (rank.snapshot.stack.empty() && evidence.at_timeout)
    rank.snapshot = rank_snapshot(*evidence.at_timeout);
  if (rank.snapshot.stack.empty()) take_dumped_stacks(evidence, rank);
}

}  // namespace

RankOutcome analyze_rank(const RankEvidence& evidence, bool job_stalled) {
  RankOutcome rank{evidence.process};
  if (evidence.capture) rank.snapshot = snapshot_of_capture(*evidence.capture);
  // A rank may print a traceback, exit with code 0, and so leave the other ranks waiting.
  if (rank.status.ok() && !evidence.running && !job_stalled &&
      !text::contains(last_lines(evidence.output, kLinesOfLongTraceback), "Traceback")) {
    return rank;
  }

  const auto record = evidence.error_file.empty()
                          ? std::nullopt
                          : contract::parse_error_record(evidence.error_file);
  // A process that runs several ranks as its own children names the child that failed.
  const bool names_child = record && record->rank;
  if (names_child) {
    rank.rank = *record->rank;
    rank.pid = record->pid.value_or(rank.pid);
    const ExitStatus child{record->exit_code.value_or(0), record->signal.value_or(0)};
    if (!child.ok()) rank.status = child;
  }

  const ProgramEnd* end = end_of_rank(evidence);
  if (end && ended_by_exception(*end) && !names_child) {
    take_exceptions(evidence, *end, rank);
  } else if (record && !record->message.empty()) {
    rank.error = error_from_record(*record);
  } else {
    take_output(evidence, end, rank);
  }
  if (evidence.joining) {
    rank.snapshot.claimed_rank = evidence.joining->rank;
    rank.snapshot.claimed_world_size = evidence.joining->world_size;
  }
  return rank;
}

}  // namespace accel::analysis
