#include "render/profile_text.hpp"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "analysis/profile/hot_lines.hpp"
#include "render/evidence.hpp"
#include "render/pace.hpp"

namespace accel::render {
namespace {

using analysis::ThreadGroup;
using protocol::RecordingStatus;

struct HotRow {
  std::string share, place, detail;
};

std::string place_text(const analysis::Frame& frame) {
  constexpr std::size_t kLongest = 80;
  return fmt::format("{}:{} in {}", analysis::safe_line(frame.file, kLongest), frame.line,
                     analysis::safe_line(frame.function, kLongest));
}

/// Returns a row for each of the hottest lines, followed by rows for its main callees in libraries.
std::vector<HotRow> hot_rows(const analysis::HotLines& hot) {
  constexpr std::size_t kMostLines = 10, kMostCallees = 4, kLongestCode = 60;
  constexpr double kLeastForLine = 0.01, kLeastForCallee = 0.03, kNotableExcess = 0.1;
  std::vector<HotRow> rows;
  for (const analysis::HotLine& line : hot.lines) {
    // A line that is hot on one of many ranks has a small share of the whole, but may hold them up.
    const bool stands_out = line.top_share - line.share >= kNotableExcess;
    const bool is_hot =
        line.share >= kLeastForLine && std::cmp_less(&line - hot.lines.data(), kMostLines);
    if (!is_hot && !stands_out) continue;
    std::string detail = analysis::safe_line(line.frame.code, kLongestCode);
    if (line.frame.code.size() > kLongestCode) detail += "…";
    if (stands_out) {
      detail += fmt::format("{}({} on rank {})", detail.empty() ? "" : "   ",
                            percent(line.top_share), line.top_rank);
    }
    rows.push_back(
        {percent(line.share), line.is_idle ? "waiting for work" : place_text(line.frame), detail});
    for (const analysis::LibraryLine& callee : line.callees | std::views::take(kMostCallees)) {
      if (callee.share >= kLeastForCallee)
        rows.push_back(
            {"", fmt::format("{:>4}  {}", percent(callee.share), place_text(callee.frame))});
    }
  }
  return rows;
}

std::string hot_table(const std::string& title, const std::vector<HotRow>& rows) {
  std::size_t width = 0;
  for (const HotRow& row : rows) {
    if (!row.detail.empty()) width = std::max(width, text::columns(row.place));
  }
  std::string table = title + "\n";
  for (const auto& [share, place, detail] : rows) {
    table += detail.empty() ? fmt::format("{:>5}  {}\n", share, place)
                            : fmt::format("{:>5}  {:{}}   {}\n", share, place, width, detail);
  }
  return table;
}

std::string title_of(ThreadGroup group, const analysis::HotLines& hot) {
  const std::string ranks = name_ranks(hot.ranks);
  const std::string processes = text::count(hot.processes, "process");
  switch (group) {
    case ThreadGroup::main_threads: return "Hottest lines of " + ranks;
    case ThreadGroup::other_threads: return "Other threads of " + ranks;
    case ThreadGroup::loader_workers:
      return fmt::format("Loader workers of {} ({})", ranks, processes);
    default: return fmt::format("Other child processes of {} ({})", ranks, processes);
  }
}

/// Returns why a rank's recording did not begin or ended early, or an empty string.
std::string limit_text(const RecordingStatus& status) {
  switch (status.limit) {
    case RecordingStatus::Limit::none: return "";
    case RecordingStatus::Limit::no_step:
      return "recording begins after an optimizer step, and there was none. If steps are long, "
             "raise --seconds";
    case RecordingStatus::Limit::size: return "more would make the trace too large";
    case RecordingStatus::Limit::long_step:
      return "recording ends after 2 s of computing without an optimizer step";
    case RecordingStatus::Limit::scripts_profiler: return "the script runs torch's profiler itself";
    case RecordingStatus::Limit::other_thread: return "the training is not on the main thread";
    default: return "torch's profiler failed with " + analysis::safe_line(status.error, 300);
  }
}

std::string operators_note(const analysis::RankProfile& rank, const RecordingStatus& status) {
  if (status.state != RecordingStatus::State::done) {
    if (!rank.events.empty()) return "only some of the recorded operators have arrived";
    return "no operators, because the rank was blocked or had exited before it could send them";
  }
  const std::string limit = limit_text(status);
  if (rank.events.empty()) return "no operators" + (limit.empty() ? "" : ", because " + limit);
  std::string note =
      "operators of " + (status.steps > 0 ? text::count(status.steps, "step") : "part of a step");
  if (!limit.empty()) note += ", but no more, because " + limit;
  if (status.left_out > 0) note += ". The latest events were cut, to keep the trace small";
  return note;
}

std::string rank_note(const analysis::RankProfile& rank) {
  if (!rank.processes.contains(0) && rank.is_silent) {
    return "no answer, because the process is suspended or one long call holds Python's GIL. "
           "'accel stacks' shows where it was last seen";
  }
  if (!rank.processes.contains(0)) {
    return "nothing to profile, because accel's Python observer does not run there. It is missing "
           "in a C++ program, under ACCEL_OBSERVE=0, and once a rank has exited";
  }
  if (!rank.is_complete && rank.events.empty())
    return "no operators, because the profile was cut short";
  return operators_note(rank, rank.recording.value_or(RecordingStatus{}));
}

}  // namespace

std::string hot_lines_text(const analysis::Profile& profile) {
  text::Strings tables;
  for (const ThreadGroup group : {ThreadGroup::main_threads, ThreadGroup::loader_workers,
                                  ThreadGroup::other_threads, ThreadGroup::other_processes}) {
    const analysis::HotLines hot = analysis::hot_lines(profile, group);
    if (!hot.lines.empty()) tables.push_back(hot_table(title_of(group, hot), hot_rows(hot)));
  }
  return text::join(tables, "\n");
}

text::Strings profile_notes(const analysis::Profile& profile) {
  constexpr double kNotablePause = 0.1;
  std::map<std::string, std::vector<int>> ranks_by_note;
  double pause = 0;
  for (const auto& [number, rank] : profile.ranks()) {
    ranks_by_note[rank_note(rank)].push_back(number);
    if (rank.recording) pause = std::max(pause, rank.recording->pause);
  }
  std::map<std::vector<int>, std::string> in_order;
  for (const auto& [note, ranks] : ranks_by_note) in_order[ranks] = note;
  text::Strings notes;
  for (const auto& [ranks, note] : in_order) notes.push_back(name_ranks(ranks) + ": " + note);
  if (pause >= kNotablePause)
    notes.push_back("torch's profiler paused the training for " + text::duration(pause));
  return notes;
}

}  // namespace accel::render
