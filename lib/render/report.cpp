#include "render/report.hpp"

#include <utility>

#include "protocol/texts.hpp"
#include "render/evidence.hpp"
#include "render/hang.hpp"
#include "render/hints.hpp"
#include "render/pace.hpp"
#include "render/verdict_text.hpp"

namespace accel::render {
namespace {

using analysis::RankRef;
using analysis::Stack;
using analysis::Verdict;
using nlohmann::json;

/// Returns where the rank raised or crashed, if it did so by itself, and otherwise where it stood.
const Stack& frames_of(const analysis::RankOutcome& rank) {
  const analysis::RankError& error = rank.error;
  const bool is_own = error.kind == analysis::ErrorKind::own && !rank.signalled;
  const bool use_error =
      error.is_fatal && !error.frames().empty() && (is_own || rank.snapshot.stack.empty());
  return use_error ? error.frames() : rank.snapshot.stack;
}

json rank_json(const RankRef& ref, const Stack& frames) {
  const ExitStatus& status = ref->status;
  const analysis::RankSnapshot& snapshot = ref->snapshot;
  const std::string stack = stack_text(snapshot.stack);
  return {
      {"rank", ref->rank},
      {"host", ref.machine->host},
      {"device", ref->device},
      {"pid", ref->pid},
      {"exit_code", status.shell_code()},
      {"signal", status.signal != 0 ? json(signal_name(status.signal)) : json()},
      {"error", ref->error.empty() ? stack : error_text(ref->error)},
      {"stack", stack},
      {"frames", frames_json(frames)},
      {"collective", snapshot.waits.empty() ? json() : json(wait_text(snapshot.waits.front()))}};
}

json cause_json(const Verdict& verdict) {
  if (!verdict.cause) return nullptr;
  const RankRef ref = *verdict.cause;
  json cause = rank_json(ref, frames_of(*ref.rank));
  cause["hint"] = hint_text(verdict.hint);
  if (verdict.hang && ref->snapshot.handling) cause["error"] = error_text(*ref->snapshot.handling);
  return cause;
}

/// Returns the "ranks" list of report.json, with the ranks at fault first. After 64 KiB of frames,
/// each further rank gets only one, so that the report of a large job can still go to every
/// machine.
json ranks_json(const Verdict& verdict) {
  analysis::SizeBudget budget(64 << 10);
  const analysis::Roles& roles = verdict.roles;
  json list = json::array();
  for (const auto& [part, ranks] : {std::pair{"cause", &roles.causes},
                                    {"consequence", &roles.victims},
                                    {"stopped", &roles.stopped},
                                    {"finished", &roles.finished}}) {
    for (const RankRef& ref : *ranks) {
      Stack frames = frames_of(*ref.rank);
      if (!budget.take(analysis::encoded_size(frames))) frames = {*analysis::users_frame(frames)};
      list.emplace_back(rank_json(ref, frames))["part"] =
          verdict.hung_after > 0 && ref->signalled ? "stopped" : part;
    }
  }
  return list;
}

json details_json(const Verdict& verdict, const std::string& text) {
  const std::vector<analysis::Outcome>& machines = *verdict.machines;
  json details{{"result", verdict.result},
               {"exit_code", verdict.exit_code},
               {"seconds", verdict.seconds},
               {"text", text},
               {"headline", text.substr(0, text.find('\n'))},
               {"machines", machines.empty() ? 0 : machines.front().machines},
               {"world_size", machines.empty() ? 0 : machines.front().world_size},
               {"cut_short", json::array()}};
  if (verdict.result != analysis::Result::succeeded) details["cause"] = cause_json(verdict);
  if (!verdict.ranks.empty()) details["ranks"] = ranks_json(verdict);
  if (verdict.went_wrong()) details["gpu_faults"] = json::array();
  for (const analysis::Outcome& machine : machines) {
    const auto add = [&](const char* key, const std::string& what) {
      details[key].push_back({{"host", machine.host}, {"text", what}});
    };
    for (const analysis::RankOutcome& rank : machine.ranks) {
      if (!rank.cut_save.empty()) add("cut_short", cut_save_text(rank));
    }
    for (const std::string& orphan : machine.cut_orphans) add("cut_short", orphan);
    if (!verdict.went_wrong()) continue;
    for (const std::string& fault : machine.gpu_faults) add("gpu_faults", fault);
  }
  return protocol::printable(details);
}

}  // namespace

protocol::Report to_report(const Verdict& verdict) {
  protocol::Report report{.result = verdict.result,
                          .exit_code = verdict.exit_code,
                          .text = verdict_text(verdict),
                          .attempt = verdict.context.attempt,
                          .seconds = verdict.seconds,
                          .productive = verdict.productive,
                          .importing = verdict.importing,
                          .stop_signal = verdict.stop_signal,
                          .culprit = verdict.cause_machine,
                          .steps = verdict.steps,
                          .checkpoint = verdict.checkpoint,
                          .restart = verdict.restart};
  report.details = details_json(verdict, report.text);
  if (verdict.signalled && verdict.restart.out_of_restarts && !report.text.empty())
    report.text +=
        "\n\n  the other machines would have continued if a restart had been left; raise "
        "--max_restarts to allow that";
  if (verdict.restart.gives_up) {
    report.text += "\n\n  accel does not restart the job again, because the last " +
                   text::count(verdict.restart.streak.repeats, "restart") +
                   " failed in this same way without reaching a new step";
  }
  return report;
}

void add_summary(protocol::Report& report, const Verdict& verdict, double job_seconds) {
  constexpr double kLongJob = 60;
  std::vector<analysis::RankTiming> timings;
  for (const analysis::Outcome& machine : *verdict.machines)
    timings.insert(timings.end(), machine.timings.begin(), machine.timings.end());
  const analysis::Pace pace = analysis::whole_pace(timings);
  if (job_seconds > kLongJob) {
    report.summary = summary_text(job_seconds, verdict.context.attempt + 1, verdict.steps,
                                  *verdict.machines, pace);
  }
  report.details.update(pace_json(pace));
}

protocol::HangWarning to_warning(const analysis::Stall& stall) {
  const std::string opening = "job may be hung: no progress for " + text::duration(stall.idle);
  std::string sites;
  for (const RankRef& ref : stall.ranks)
    sites += site_text(ref->snapshot.site) + (ref->snapshot.unresponsive ? "?\n" : "\n");
  return {text::printable(stall_text(opening, stall.ranks, stall.hang)),
          std::to_string(std::hash<std::string>{}(sites))};
}

void add_verdict(analysis::JobStatus& job, const analysis::StatusReplies& replies) {
  if (!analysis::JobStatus(replies).seems_stuck) return;
  analysis::Outcomes outcomes;
  for (const analysis::MachineStatus& machine : replies.machines) {
    if (machine.outcome) outcomes.emplace_back(analysis::read_outcome(*machine.outcome));
  }
  job.state = "stuck";
  job.verdict = to_warning(analysis::analyze_stall(outcomes)).text;
}

}  // namespace accel::render
