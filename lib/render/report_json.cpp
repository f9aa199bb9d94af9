#include "render/report_json.hpp"

#include <span>

#include "render/checkpoints.hpp"

namespace accel::render {
namespace {

using protocol::Json;

Json if_known(std::int64_t number) { return number < 0 ? Json() : Json(number); }

Json attempt_json(const job::AttemptEnded& attempt) {
  const protocol::Report& report = attempt.report;
  Json entry{{"attempt", report.attempt},
             {"started", job::utc_time(attempt.time - report.seconds)},
             {"seconds", report.seconds},
             {"import_seconds", report.importing},
             {"step", if_known(report.steps.step)},
             {"result", report.result},
             {"exit_code", report.exit_code},
             {"headline", report.text.substr(0, report.text.find('\n'))}};
  entry.update(report.details);
  return entry;
}

std::string report_with_history(const job::Record& record, bool final,
                                std::span<const job::AttemptEnded> attempts,
                                std::span<const job::MembershipChanged> changes) {
  const double productive = record.productive - record.redone();
  Json whole{{"id", record.id},
             {"command", record.started.command},
             {"directory", record.started.directory},
             {"started", job::utc_time(record.started.time)},
             {"total_seconds", record.seconds()},
             {"productive", std::clamp(productive / std::max(record.seconds(), 1e-9), 0.0, 1.0)},
             {"step", nullptr},
             {"total_steps", nullptr},
             {"checkpoints", Json::array()},
             {"findings", record.findings},
             {"attempts", Json::array()},
             {"changes", Json::array()},
             {"final", final}};
  if (const auto& report = record.report) {
    whole.update({{"result", report->result},
                  {"exit_code", report->exit_code},
                  {"seconds", report->is_verdict() ? report->seconds : record.seconds()},
                  {"summary", report->summary.empty() ? Json() : Json(report->summary)},
                  {"text", report->text}});
    whole.update(report->details.is_object() ? report->details
                                             : Json{{"cause", nullptr}, {"ranks", Json::array()}});
  }
  std::ranges::transform(attempts, std::back_inserter(whole["attempts"]), attempt_json);
  for (const job::MembershipChanged& change : changes)
    whole["changes"].push_back({{"time", job::utc_time(change.time)}, {"text", change.text}});
  for (const job::AttemptEnded& attempt : attempts) {
    const protocol::Steps& steps = attempt.report.steps;
    if (steps.step >= 0)
      whole.update({{"step", steps.step}, {"total_steps", if_known(steps.total)}});
  }
  for (const job::Checkpointed& event : record.checkpoints)
    whole["checkpoints"].push_back(checkpoint_json(event, record.started.directory));
  if (!record.advice.empty()) whole["advice"] = record.advice;
  return whole.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string report_json(const job::Record& record, bool final) {
  return report_with_history(record, final, record.attempts, record.changes);
}

std::string attempt_report_json(const job::Record& record, bool final) {
  const std::span attempts(record.attempts);
  const double since = attempts.size() > 1 ? attempts[attempts.size() - 2].time : 0;
  const auto first_change =
      std::ranges::upper_bound(record.changes, since, {}, &job::MembershipChanged::time);
  return report_with_history(record, final, attempts.last(1), {first_change, record.changes.end()});
}

}  // namespace accel::render
