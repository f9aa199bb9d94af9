// Where each rank's output goes.
#include <algorithm>

#include <fmt/format.h>

#include "plan/planner.hpp"

namespace accel::plan {
namespace {

constexpr int kStdout = 1;
constexpr int kStderr = 2;

/// The streams that a value such as "3" or "0:1,1:2" selects for a local rank.
int selected_streams(const text::Strings& choice, int local_rank) {
  for (const std::string& item : choice) {
    const auto colon = item.find(':');
    if (colon == item.npos || text::to_integer(item.substr(0, colon)) == local_rank) {
      return item.back() - '0';
    }
  }
  return 0;
}

/// Commas separate the words, and a doubled comma stands for a comma.
text::Strings filter_words(const std::string& list) {
  text::Strings words = text::split(text::replace_all(list, ",,", "\n"), ",");
  for (std::string& word : words) std::ranges::replace(word, '\n', ',');
  return words;
}

}  // namespace

void plan_output(Planner& planner) {
  const config::Config& config = planner.config;
  OutputSpec& output = planner.job.output;
  output.log_dir = config.text("log_dir");
  output.stdout_filters = filter_words(config.text("duplicate_stdout_filters"));
  output.stderr_filters = filter_words(config.text("duplicate_stderr_filters"));
  if (config.text("stdin_rank") != "none") output.stdin_rank = config.integer("stdin_rank");

  const bool prefix_all = config.is_on("prefix") || config.given("log_line_prefix_template");
  output.prefix_template = config.text("log_line_prefix_template");
  if (output.prefix_template.empty()) {
    output.prefix_template =
        lookup(planner.host.environment, "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE")
            .value_or(prefix_all ? "[${rank}] " : "[${role_name}${local_rank}]:");
  }

  const text::Strings tee = text::split(config.text("tee"), ",");
  const text::Strings redirects = text::split(config.text("redirects"), ",");
  const text::Strings shown = config.list("local_ranks_filter");
  for (int slot = 0; slot < planner.job.local_ranks; ++slot) {
    const int local_rank = planner.job.cluster.first_local_rank + slot;
    const auto route = [&](int stream) {
      const bool teed = selected_streams(tee, local_rank) & stream;
      const bool redirected = selected_streams(redirects, local_rank) & stream;
      const bool wanted =
          shown.empty() || std::ranges::count(shown, std::to_string(local_rank)) > 0;
      return Route{.show = wanted && (teed || !redirected),
                   .log = teed || redirected || !output.log_dir.empty(),
                   .prefix = teed || prefix_all};
    };
    output.stdout_routes.push_back(route(kStdout));
    output.stderr_routes.push_back(route(kStderr));
  }
  if (planner.job.cluster.launchers == 1 && output.stdin_rank >= planner.job.local_ranks) {
    planner.refuse(fmt::format("{} names no rank of a job with {}", config.cite("stdin_rank"),
                               text::count(planner.job.local_ranks, "process")));
  }
}

}  // namespace accel::plan
