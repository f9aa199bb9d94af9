#include "source.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/os/error.hpp"
#include "render/pace.hpp"
#include "render/status_text.hpp"

namespace accel::top {
namespace {

using analysis::JobStatus;

/// Returns the graphs of the training's pace since the job began.
std::vector<Graph> training_graphs(const JobStatus& job) {
  using analysis::TimeShares;
  using Point = analysis::History::Point;
  std::vector<Graph> shown;
  const auto add = [&](std::string title, const auto& value_of) {
    std::vector<double> values(job.history.size());
    std::ranges::transform(job.history, values.begin(), value_of);
    // A loss may be negative, and the graphs have no room below their axis.
    const double floor = std::min(std::ranges::min(values), 0.0);
    for (double& value : values) value -= floor;
    shown.push_back({std::move(title), std::move(values), /*fills_width=*/true});
  };
  const analysis::Pace& pace = job.pace;
  if (job.history.empty() || pace.steps_per_second < 0) return shown;
  add("steps/s " + render::figure(pace.steps_per_second), &Point::steps_per_second);
  if (pace.loss) {
    add("loss " + render::figure(*pace.loss),
        [](const Point& point) { return point.loss.value_or(0); });
  }
  if (!pace.shares) return shown;
  for (const auto& [name, part] :
       {std::pair{"data ", &TimeShares::data}, {"communication ", &TimeShares::communication}}) {
    add(name + render::percent(*pace.shares.*part),
        [part](const Point& point) { return point.shares.value_or(TimeShares{}).*part; });
  }
  return shown;
}

class Viewer {
 public:
  explicit Viewer(RunningJob job) : job_(std::move(job)) {}

  View operator()(const Request& request) try {
    const JobStatus job = job_.status(/*with_history=*/true);
    View view{.heading = render::status_heading(job, request.width),
              .graphs = {training_graphs(job), graphs(job)}};
    std::erase_if(view.graphs, [](const auto& row) { return row.empty(); });
    add_table(job, request, view);
    view.notes = text::split(text::join(render::status_notes(job), "\n"), "\n");
    if (request.rank >= 0) add_rank(job_.stacks(request.rank), request.rank, view);
    return view;
  } catch (const Error& error) {
    return {.heading = {error.what()}, .job_ended = job_.has_ended()};
  }

 private:
  /// Adds the current values to the history, and returns the graphs. Each value is the mean over
  /// the ranks that report it.
  std::vector<Graph> graphs(const JobStatus& job) {
    constexpr std::size_t kLongestHistory = 200;
    std::vector<Graph> shown;
    const auto add = [&](const char* name, auto field, auto&& format) {
      double sum = 0, count = 0;
      for (const JobStatus::Rank& rank : job.ranks) {
        sum += std::max<double>(rank.*field, 0);
        count += rank.*field >= 0;
      }
      if (count == 0) return;
      std::vector<double>& values = history_[name];
      values.push_back(sum / count);
      if (values.size() > kLongestHistory) values.erase(values.begin());
      shown.push_back({fmt::format("{} {}", name, format(values.back())), values});
    };
    add("collectives", &JobStatus::Rank::rate,
        [](double rate) { return fmt::format("{:.1f}/s", rate); });
    add("GPU", &JobStatus::Rank::gpu, render::percent);
    add("CPU", &JobStatus::Rank::cpu, render::percent);
    add("memory", &JobStatus::Rank::memory,
        [](double size) { return text::bytes(static_cast<std::uint64_t>(size)); });
    return shown;
  }

  static void add_table(const JobStatus& job, const Request& request, View& view) {
    std::vector<render::Row> rows;
    rows.reserve(job.ranks.size());
    for (const JobStatus::Rank& rank : job.ranks) rows.push_back({&rank});
    if (!request.unfolded) rows = render::fold_ranks(job);
    const text::Strings table = render::status_table(rows, request.width);
    view.column_titles = table.front();
    for (std::size_t at = 0; at < rows.size(); ++at) {
      const JobStatus::Rank& first = *rows[at].front();
      const bool late = render::holds_others_up(job, first.rank);
      view.rows.push_back({table[at + 1], first.rank,
                           late || first.state == "failed" || first.state == "stopped" ||
                               first.state == "unknown"});
    }
  }

  static void add_rank(const JobStatus& job, int number, View& view) {
    view.rank = number;
    view.stack = text::split(render::stacks_text(job, number), "\n");
    const auto rank = std::ranges::find(job.ranks, number, &JobStatus::Rank::rank);
    if (rank != job.ranks.end())
      view.output = text::split(text::replace_all(rank->output, "\t", " "), "\n");
  }

  RunningJob job_;
  std::map<std::string, std::vector<double>> history_;
};

}  // namespace

Source source_of(const RunningJob& job) { return Viewer(job); }

}  // namespace accel::top
