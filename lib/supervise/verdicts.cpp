#include "supervise/verdicts.hpp"

#include "protocol/texts.hpp"
#include "render/report.hpp"

namespace accel::supervise {
namespace {

std::vector<analysis::Outcome> without_lost(const rendezvous::Outcomes& outcomes) {
  std::vector<analysis::Outcome> present;
  for (const auto& outcome : outcomes) {
    if (outcome) present.push_back(*outcome);
  }
  return present;
}

}  // namespace

protocol::Report judge_attempt(const rendezvous::Outcomes& outcomes,
                               const analysis::AttemptContext& context) {
  protocol::Report report = render::judge(without_lost(outcomes), context);
  report.text = text::printable(report.text);
  report.details = protocol::printable(report.details);
  // The culprit is an index into the outcomes that are present.
  if (std::ranges::count(outcomes, false, [](const auto& each) { return each.has_value(); }) > 0)
    report.culprit = -1;
  return report;
}

protocol::HangWarning explain_hang(const rendezvous::Outcomes& outcomes) {
  protocol::HangWarning warning = render::explain_stall(without_lost(outcomes));
  warning.summary_key = std::to_string(std::hash<std::string>{}(warning.summary_key));
  return warning;
}

}  // namespace accel::supervise
