#include "render/hang.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "base/process_tree.hpp"

namespace accel::render {
namespace {

constexpr std::size_t kMostRows = 12;
constexpr std::size_t kMostStacks = 4;

std::string activity_of(const RankOutcome& rank) {
  const RankSnapshot& position = rank.position;
  std::string doing;
  if (is_stopped(position.state)) {
    doing = "stopped";
  } else if (!position.waits.empty()) {
    doing = "in " + describe(position.waits.front());
  } else if (position.state == '?') {
    doing = rank.status.describe();
  } else if (position.over) {
    doing = "at its end, but kept alive";
  } else if (position.waits_for_gpu) {
    doing = "waiting for its GPU";
  } else if (const auto last = position.entered.find(""); last != position.entered.end()) {
    doing = fmt::format("after collective {}", last->second);
  } else {
    doing = position.site.empty() || position.site == kNoAnswer ? "running" : "in no collective";
  }
  return (position.step > 0 ? fmt::format("at step {}, ", position.step) : "") + doing;
}

std::string place_of(const RankOutcome& rank) {
  const RankSnapshot& position = rank.position;
  return position.waits.empty() ? position.site : position.waits.front().site;
}

std::string table_of(const RankRefs& ranks) {
  const std::vector<RankRefs> rows =
      group_by(ranks, [](const RankOutcome& rank) { return activity_of(rank) + place_of(rank); });
  const auto shown = std::span(rows).first(std::min(rows.size(), kMostRows));
  std::size_t names = 0, activities = 0;
  for (const RankRefs& row : shown) {
    names = std::max(names, name_ranks(row).size());
    activities = std::max(activities, activity_of(*row.front().rank).size());
  }
  text::Strings lines;
  for (const RankRefs& row : shown) {
    const RankOutcome& first = *row.front().rank;
    lines.emplace_back(text::trim(fmt::format("{:{}}   {:{}}   {}", name_ranks(row), names,
                                              activity_of(first), activities, place_of(first))));
  }
  if (rows.size() > shown.size()) {
    lines.push_back(fmt::format("... {} more, in report.json", rows.size() - shown.size()));
  }
  return text::join(lines, "\n");
}

/// What stands below the rank's name. An error that it logged may be why it is stuck.
std::string evidence_of(const RankOutcome& rank, bool is_suspect) {
  const RankSnapshot& position = rank.position;
  if (position.state == '?') {
    return is_suspect && rank.status.ok() && rank.words.has_traceback
               ? "last wrote:\n" + indented(rank.words.text)
               : "";
  }
  const bool has_stack = !position.stack.empty();
  text::Strings parts;
  if (has_stack) parts.push_back(position.stack);
  if (!position.handling.empty())
    parts.push_back("while handling:\n" + indented(position.handling));
  if (is_suspect && !position.others.empty()) parts.push_back(position.others);
  const bool telling =
      has_stack ? is_suspect && rank.words.has_traceback && !is_consequence(rank) : true;
  if (telling && !rank.words.text.empty()) {
    parts.push_back(rank.words.is_error && !has_stack
                        ? rank.words.text
                        : "last wrote:\n" + indented(rank.words.text));
  }
  return text::join(parts, "\n");
}

}  // namespace

std::string headline(const HangAnalysis& holdup) {
  return holdup.culprits.empty() ? holdup.finding
                                 : holdup.culprits.front().name() + " " + holdup.finding;
}

void show_positions(RankRefs ranks, const HangAnalysis& holdup, ReportWriter& prose) {
  std::set<const RankOutcome*> culprits;
  for (const RankRef& ref : holdup.culprits) culprits.insert(ref.rank);
  std::ranges::stable_partition(ranks,
                                [&](const RankRef& ref) { return culprits.contains(ref.rank); });
  prose.paragraph(table_of(ranks));

  const auto evidence = [&](const RankOutcome& rank) {
    return evidence_of(rank, culprits.contains(&rank) || rank.position.waits.empty());
  };
  std::erase_if(ranks, [&](const RankRef& ref) { return evidence(*ref.rank).empty(); });
  const std::vector<RankRefs> groups = group_by(ranks, [&](const RankOutcome& rank) {
    return rank.position.stack + fingerprint(evidence(rank));
  });
  for (const RankRefs& group : std::span(groups).first(std::min(groups.size(), kMostStacks))) {
    prose.paragraph(name_ranks(group) + ":\n" + indented(evidence(*group.front().rank)));
  }
  if (holdup.culprits.size() > 1) {
    prose.note(name_ranks(holdup.culprits) + " all hold the job up");
  }
  if (!holdup.hint.empty()) prose.note("hint: " + holdup.hint);
}

}  // namespace accel::render
