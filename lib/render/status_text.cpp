#include "render/status_text.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/network.hpp"
#include "render/evidence.hpp"
#include "render/pace.hpp"
#include "render/report_writer.hpp"

namespace accel::render {
namespace {

using analysis::JobStatus;
using analysis::RankStatus;
using analysis::Straggler;
using analysis::TimeShares;
using Rank = JobStatus::Rank;
using Cells = std::vector<text::Strings>;

constexpr std::size_t kAnyWidth = 400;

/// Returns `text` on one line of at most `width` columns, with an ellipsis if it was cut.
std::string clip(std::string_view text, std::size_t width) {
  std::string line = text::replace_all(text::replace_all(text, "\t", " "), "\n", " ");
  if (text::columns(line) <= width) return line;
  std::string start = fmt::format("{:.{}}", line, width);
  while (!start.empty() && text::columns(start) >= width) {
    while ((start.back() & 0xc0) == 0x80) start.pop_back();
    start.pop_back();
  }
  return width > 0 ? start + "…" : "";
}

/// Aligns a table whose first row holds the titles. Columns with nothing below their titles are
/// left out, and the table is cut off at `width`.
text::Strings lay_out(const Cells& cells, std::size_t width) {
  text::Strings lines(cells.size());
  std::size_t used = 0;
  for (std::size_t column = 0; column < cells.front().size(); ++column) {
    std::size_t widest = 0;
    for (const auto& row : std::span(cells).subspan(1))
      widest = std::max(widest, text::columns(row[column]));
    if (widest == 0 || used >= width) continue;
    widest = std::min(std::max(widest, cells.front()[column].size()), width - used);
    for (std::size_t row = 0; row < cells.size(); ++row) {
      lines[row] += fmt::format("{:{}}  ", clip(cells[row][column], widest), widest);
    }
    used += widest + 2;
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return lines;
}

Row all_ranks(const JobStatus& job) {
  Row ranks;
  for (const Rank& rank : job.ranks) ranks.push_back(&rank);
  return ranks;
}

std::string numbers_of(const Row& row) {
  std::vector<int> numbers;
  for (const Rank* rank : row) numbers.push_back(rank->rank);
  return text::ranges(numbers);
}

std::string state_of(const Rank& rank) {
  const std::string detail = detail_text(rank);
  if (rank.state == "breakpoint") return "at a breakpoint";
  if (detail.empty()) return rank.state;
  if (rank.state == "waiting") return "in " + detail;
  return rank.state == "running" ? detail.substr(0, detail.find(" in ")) : detail;
}

std::string size_text(std::int64_t bytes) {
  return text::bytes(bytes >> 20 > 10 ? bytes >> 20 << 20 : bytes);
}

std::string steps_text(const protocol::Steps& steps) {
  if (steps.step < 0) return "";
  return std::to_string(steps.step) + (steps.total > 0 ? fmt::format(" of {}", steps.total) : "");
}

/// Formats the largest value of `field` in the row. Returns an empty string if no value is known.
template <typename Number>
std::string largest(const Row& row, Number RankStatus::* field, auto&& format) {
  const Number value = *std::ranges::max(row, {}, field).*field;
  return value < 0 ? "" : format(value);
}

text::Strings cells_of(const Row& row) {
  const Rank& first = *row.front();
  const auto with_output =
      std::ranges::find_if(row, [](const Rank* rank) { return !rank->output.empty(); });
  const auto rate = [](double value) {
    return fmt::format(" {:.{}f}/s", value, value < 10 ? 1 : 0);
  };
  const auto count = [](std::int64_t value) { return std::to_string(value); };
  std::vector<TimeShares> all_shares;
  for (const Rank* rank : row) {
    if (const auto shares = rank->shares()) all_shares.push_back(*shares);
  }
  const auto share = [mean = analysis::mean_of(all_shares)](double TimeShares::* category) {
    return mean ? percent(*mean.*category) : "";
  };
  const std::string gpu = largest(row, &RankStatus::gpu, percent) + " " +
                          largest(row, &RankStatus::gpu_memory, size_text);
  return {
      clip(numbers_of(row), 16),
      clip(first.host.substr(0, is_address(first.host) ? first.host.npos : first.host.find('.')),
           16),
      row.size() == 1 && first.pid > 0 ? count(first.pid) : "",
      clip(state_of(first), 22),
      largest(row, &RankStatus::collectives, count) + largest(row, &RankStatus::rate, rate),
      share(&TimeShares::data),
      share(&TimeShares::compute),
      share(&TimeShares::communication),
      share(&TimeShares::saving),
      largest(row, &RankStatus::memory, size_text),
      largest(row, &RankStatus::cpu, percent),
      std::string(text::trim(gpu)),
      with_output == row.end() ? "" : text::last_line((*with_output)->output)};
}

std::string describe(const Straggler& late, const std::optional<analysis::Bottleneck>& bottleneck) {
  const bool is_told = bottleneck && bottleneck->hotspot && bottleneck->hotspot->site == late.site;
  return fmt::format("rank {} keeps arriving last, by {:.{}f} ms per collective ({} of the time){}",
                     late.rank, 1000 * late.delay, late.delay < 0.01 ? 1 : 0, percent(late.share),
                     late.site.empty() || is_told
                         ? ""
                         : "\n  it spends the extra time at " + site_text(late.site));
}

}  // namespace

std::string detail_text(const RankStatus& rank) {
  if (rank.exit) return rank.exit->describe();
  return rank.state == "waiting" ? rank.call : site_text(rank.site);
}

std::string all_stacks_text(const RankStatus& rank) {
  if (!rank.snapshot) return "";
  return std::string(
      text::trim(stack_text(rank.snapshot->stack) + "\n" + helpers_text(*rank.snapshot)));
}

bool holds_others_up(const JobStatus& job, int rank) {
  const auto& bottleneck = job.pace.bottleneck;
  const bool is_among_few = bottleneck &&
                            std::ssize(bottleneck->ranks) <= bottleneck->other_ranks &&
                            std::ranges::binary_search(bottleneck->ranks, rank);
  return is_among_few || std::ranges::count(job.stragglers, rank, &Straggler::rank) > 0;
}

std::vector<Row> fold_ranks(const JobStatus& job) {
  return analysis::group_by(all_ranks(job), [&](const Rank* rank) {
    return holds_others_up(job, rank->rank) ? std::to_string(rank->rank)
                                            : rank->host + "\n" + state_of(*rank);
  });
}

text::Strings status_heading(const JobStatus& job, std::size_t width) {
  std::string figures = fmt::format("   {} {}", job.state, text::duration(job.seconds));
  if (job.state != "running")
    figures = fmt::format("   {}, after {}", job.state, text::duration(job.seconds));
  if (job.state == "unknown")
    figures = "   unknown, last recorded after " + text::duration(job.seconds);
  if (job.seconds == 0) figures = "   " + job.state;
  if (job.max_restarts > 0)
    figures += fmt::format("   attempt {} of {}", job.attempt + 1,
                           job.attempt + 1L + job.max_restarts - job.restarts);
  if (job.max_restarts <= 0 && job.attempt > 0)
    figures += "   " + text::count(job.attempt + 1, "attempt");
  if (job.exit_code) figures += fmt::format("   exit code {}", *job.exit_code);
  if (job.productive > 0) figures += "   productive " + percent(job.productive);
  text::Strings lines{
      clip(job.info.command, std::max(width, figures.size() + 12) - figures.size()) + figures};
  if (job.steps.step < 0 || !job.summary.empty()) return lines;
  const analysis::Pace& pace = job.pace;
  std::string& progress = lines.emplace_back("step " + steps_text(job.steps));
  if (pace.steps_per_second >= 0) progress += "   " + rate_text(pace.steps_per_second);
  if (pace.seconds_left > 0) progress += "   " + text::duration(pace.seconds_left) + " left";
  if (pace.loss) progress += "   loss " + figure(*pace.loss);
  if (!job.checkpoints.empty())
    progress += fmt::format("   saved at step {}", job.checkpoints.back().step);
  if (pace.shares) lines.push_back(shares_text(*pace.shares));
  return lines;
}

text::Strings status_table(const std::vector<Row>& rows, std::size_t width, bool with_output) {
  Cells cells{{"RANKS", "HOST", "PID", "STATE", "COLLECTIVES", "DATA", "COMPUTE", "COMM", "SAVING",
               "MEMORY", "CPU", "GPU", "LAST OUTPUT"}};
  std::ranges::transform(rows, std::back_inserter(cells), cells_of);
  // On a narrow screen, the columns PID, CPU, COLLECTIVES, COMPUTE and HOST are dropped in turn.
  Cells without_output = cells;
  for (text::Strings& row : without_output) row.pop_back();
  for (const std::size_t column : {2, 10, 4, 6, 1}) {
    const auto fits = [=](const auto& line) { return text::columns(line) <= width; };
    if (std::ranges::all_of(lay_out(without_output, kAnyWidth), fits)) break;
    for (std::size_t row = 0; row < cells.size(); ++row)
      cells[row][column] = without_output[row][column] = "";
  }
  return lay_out(with_output ? cells : without_output, width);
}

text::Strings status_notes(const JobStatus& job) {
  constexpr std::size_t kMostStragglers = 8;
  text::Strings notes;
  for (const analysis::Finding& finding : job.findings) notes.push_back("warning: " + finding.text);
  Row debugged = all_ranks(job);
  std::erase_if(debugged, [](const Rank* rank) { return rank->state != "breakpoint"; });
  for (const Row& row : analysis::group_by(debugged, [](const Rank* rank) { return rank->site; })) {
    notes.push_back(fmt::format(
        "{} {} {} at a breakpoint, at {}\n  attach with: accel debug {} --rank {}",
        row.size() == 1 ? "rank" : "ranks", numbers_of(row), row.size() == 1 ? "waits" : "wait",
        site_text(row.front()->site), job.info.id, row.front()->rank));
  }
  if (!job.awaited.empty()) notes.push_back(job.awaited);
  if (!job.spares.empty())
    notes.push_back("not taking part in this attempt: " + text::list(job.spares));
  if (!job.silent_hosts.empty()) notes.push_back("no answer from " + text::list(job.silent_hosts));
  if (job.pace.bottleneck) notes.push_back(bottleneck_text(*job.pace.bottleneck, "\n"));
  if (!job.summary.empty()) notes.push_back(job.summary);
  for (std::size_t i = 0; i < std::min(job.stragglers.size(), kMostStragglers); ++i) {
    notes.push_back(describe(job.stragglers[i], job.pace.bottleneck));
  }
  if (job.stragglers.size() > kMostStragglers) notes.emplace_back("--json lists more stragglers");
  if (!job.verdict.empty()) notes.push_back(job.verdict);
  if (!job.attempts.empty()) notes.push_back(text::join(job.attempts, "\n"));
  text::Strings checkpoints;
  for (const auto& event : job.checkpoints) checkpoints.push_back(event.time + " " + event.text);
  if (!checkpoints.empty()) notes.push_back(text::join(checkpoints, "\n"));
  notes.insert(notes.end(), job.changes.begin(), job.changes.end());
  return notes;
}

std::string status_text(const JobStatus& job, std::size_t width) {
  text::Strings parts{text::join(status_heading(job, width), "\n")};
  if (!job.ranks.empty()) {
    const std::vector<Row> rows = fold_ranks(job);
    text::Strings table = status_table(rows, width, /*with_output=*/false);
    constexpr std::size_t kRoomForOutput = 20;
    const auto is_short = [=](const auto& line) {
      return text::columns(line) + kRoomForOutput <= width;
    };
    if (std::ranges::all_of(table, is_short)) {
      table = status_table(rows, width);
    } else {
      for (std::size_t row = 0; row < rows.size(); ++row) {
        const std::string output = cells_of(rows[row]).back();
        if (!output.empty()) table[row + 1] += "\n" + clip("  > " + output, width);
      }
    }
    parts.push_back(text::join(table, "\n"));
  }
  std::ranges::move(status_notes(job), std::back_inserter(parts));
  return text::join(parts, "\n\n") + "\n";
}

std::string stacks_text(const JobStatus& job, int only_rank) {
  Row ranks = all_ranks(job);
  std::erase_if(ranks, [&](const Rank* rank) { return only_rank >= 0 && rank->rank != only_rank; });
  const auto body = [](const Rank* rank) {
    if (std::string stacks = all_stacks_text(*rank); !stacks.empty()) return stacks;
    const bool runs =
        rank->state == "running" || rank->state == "starting" || rank->state == "waiting";
    if (runs)
      return std::string(
          "no stack is available: accel's observer is not loaded in this rank, or did not answer");
    return rank->state == "unknown" ? "no answer from its machine" : state_of(*rank);
  };
  std::vector<Row> rows = analysis::group_by(ranks, body);
  // Among groups of equal size, ranks that are not waiting in a collective come first, since the
  // others are probably waiting for them.
  std::ranges::stable_sort(rows, {}, [](const Row& row) {
    return std::pair(row.size(), row.front()->state == "waiting");
  });
  text::Strings parts;
  for (const Row& row : rows) {
    const Rank& first = *row.front();
    parts.push_back((row.size() > 1   ? "ranks " + numbers_of(row)
                     : first.pid == 0 ? "rank " + numbers_of(row)
                                      : fmt::format("rank {} ({}, {}, pid {})", first.rank,
                                                    first.host, first.device, first.pid)) +
                    ":\n" + indented(body(&first)) + "\n");
  }
  return text::join(parts, "\n");
}

std::string jobs_text(const std::vector<JobStatus>& jobs) {
  Cells cells{{"ID", "PID", "STATE", "TIME", "STEP", "RATE", "LEFT", "LOSS", "MEMORY", "BOTTLENECK",
               "COMMAND"}};
  for (const JobStatus& job : jobs) {
    const analysis::Pace& pace = job.pace;
    const bool is_debugged = std::ranges::count(job.ranks, "breakpoint", &Rank::state) > 0;
    cells.push_back(
        {job.info.id, std::to_string(job.info.pid), is_debugged ? "at a breakpoint" : job.state,
         job.seconds > 0 ? text::duration(job.seconds) : "", steps_text(job.steps),
         pace.steps_per_second >= 0 ? rate_text(pace.steps_per_second) : "",
         pace.seconds_left > 0 ? text::duration(pace.seconds_left) : "",
         pace.loss ? figure(*pace.loss) : "", job.memory() >= 0 ? size_text(job.memory()) : "",
         pace.bottleneck ? bottleneck_label(*pace.bottleneck) : "", job.info.command});
  }
  return text::join(lay_out(cells, kAnyWidth), "\n") + "\n";
}

}  // namespace accel::render
