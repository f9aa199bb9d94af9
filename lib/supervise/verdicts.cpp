#include "supervise/verdicts.hpp"

#include <algorithm>

#include "base/os/error.hpp"
#include "contract/json.hpp"

namespace accel::render {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report, attempt, ending, exit_code, seconds, productive,
                                   importing, text, json, stop_signal)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HangWarning, text, summary_key)

}  // namespace accel::render

namespace accel::supervise {
namespace {

using render::Ending;

std::vector<analysis::Outcome> decode_outcomes(const std::vector<std::string>& messages) {
  std::vector<analysis::Outcome> outcomes;
  for (const std::string& message : messages) {
    if (!message.empty()) outcomes.push_back(analysis::decode(message));
  }
  return outcomes;
}

/// Every launcher reads it, so the more there are, the fewer ranks it lists. The cause comes first.
std::string encode_for_all(render::Report report, std::size_t launchers) {
  const std::size_t budget = std::clamp<std::size_t>((8 << 20) / launchers, 8 << 10, 256 << 10);
  if (report.json.size() <= budget) return message::encode(report);
  auto details = nlohmann::json::parse(report.json);
  nlohmann::json& ranks = details["ranks"];
  const std::size_t all = ranks.size();
  std::size_t kept = 0;
  for (std::size_t size = 0; kept < all && size <= budget; ++kept)
    size += ranks[kept].dump().size();
  ranks.erase(ranks.begin() + static_cast<std::ptrdiff_t>(kept), ranks.end());
  if (kept < all) details["ranks_left_out"] = all - kept;
  report.json = details.dump();
  return message::encode(report);
}

int culprit_among(const std::vector<std::string>& messages,
                  const std::vector<analysis::Outcome>& outcomes, int rank) {
  // Only where none is lost is there a cause, and do the two lists match.
  if (messages.size() != outcomes.size()) return -1;
  const auto found = std::ranges::find_if(outcomes, [rank](const analysis::Outcome& outcome) {
    return std::ranges::count(outcome.ranks, rank, &analysis::RankOutcome::rank) > 0;
  });
  return found == outcomes.end() ? -1 : static_cast<int>(found - outcomes.begin());
}

}  // namespace

Judgement judge_attempt(const std::vector<std::string>& messages,
                        const rendezvous::AttemptContext& circumstances, int max_restarts) {
  const std::vector<analysis::Outcome> outcomes = decode_outcomes(messages);
  render::Report report = render::judge(outcomes, {circumstances.lost, circumstances.regrouped,
                                                   circumstances.restarts < max_restarts});
  report.attempt = circumstances.attempt;

  const auto leaving = std::ranges::count_if(
      outcomes, [](const analysis::Outcome& outcome) { return outcome.stop_signal != 0; });
  const bool only_departure = circumstances.may_leave && leaving < std::ssize(outcomes);
  const bool interrupted =
      leaving > 0 ? only_departure && report.ending != Ending::not_started : report.restartable;
  const bool restarts = interrupted && circumstances.restarts < max_restarts;
  if (leaving > 0 && interrupted && !restarts && !report.text.empty())
    report.text += "\n\n  with a restart left (--max_restarts), the other machines would go on";
  const rendezvous::RestartDecision ruling{
      .goes_on = restarts || report.ending == Ending::regrouped,
      .restarts = circumstances.restarts + restarts,
      .culprit = culprit_among(messages, outcomes, report.cause)};
  return {report, {ruling, encode_for_all(report, messages.size())}};
}

render::Report report_in(const rendezvous::Verdict& verdict) {
  const auto report = message::decode<render::Report>(verdict.report, verdict.report.size());
  const auto is_object = [](const std::string& text) {
    try {
      return contract::parse_json(text).is_object();
    } catch (const nlohmann::json::exception&) {
      return false;
    }
  };
  if (report && is_object(report->json)) return *report;
  return render::judge({analysis::decode("")});  // Which says that it is unreadable.
}

std::string explain_stall(const std::vector<std::string>& outcomes) {
  render::HangWarning stall = render::explain_stall(decode_outcomes(outcomes));
  stall.summary_key = std::to_string(std::hash<std::string>{}(stall.summary_key));
  return message::encode(stall);
}

render::HangWarning stall_in(const std::string& explanation) {
  return message::decode<render::HangWarning>(explanation, explanation.size())
      .value_or(render::HangWarning{});
}

}  // namespace accel::supervise
