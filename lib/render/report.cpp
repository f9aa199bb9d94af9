#include "render/report.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "analysis/failed_waits.hpp"
#include "analysis/hints.hpp"
#include "base/os/error.hpp"
#include "base/text.hpp"
#include "render/hang.hpp"

namespace accel::render {
namespace {

using nlohmann::json;

constexpr std::size_t kMostGroups = 4;

bool is_crash(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE ||
         signal == SIGABRT;
}

/// The ranks by their role in the failure, each list from the first to end to the last.
struct Roles {
  RankRefs all;
  RankRefs causes;
  RankRefs victims;   ///< Lost their connection.
  RankRefs stopped;   ///< Ended because accel said so.
  RankRefs finished;  ///< Exited with 0 by themselves.
};

bool repeats_error(const RankOutcome& rank, const RankRefs& causes) {
  return rank.words.has_traceback && !causes.empty() && rank.status == causes.front()->status &&
         fingerprint(rank.words.text) == fingerprint(causes.front()->words.text);
}

/// Whether a rank's end is only the stop signal at work, and no error of its own.
bool died_of_stop(const RankOutcome& rank, int stop_signal) {
  const auto is_stop = [=](int signal) {
    return signal == stop_signal || signal == SIGTERM || signal == SIGINT || signal == SIGHUP ||
           signal == SIGQUIT;
  };
  // Handlers also exit with the number of the signal, or with 1 while they handle Ctrl-C.
  const std::string& error = rank.words.text;
  const std::size_t interrupt = error.rfind("KeyboardInterrupt");
  return is_stop(rank.status.shell_code() - kExitSignalBase) || rank.status.code == SIGTERM ||
         (rank.killed && rank.status.signal == SIGKILL) ||
         (interrupt != error.npos && error.find("which led to", interrupt) == error.npos);
}

/// `stop_signal` is that of a launcher, or 0. `regrouped` says that an arrival stopped the ranks.
Roles roles_of(const std::vector<Outcome>& machines, int stop_signal, bool regrouped = false) {
  if (regrouped) stop_signal = SIGTERM;
  Roles roles;
  for (const Outcome& machine : machines) {
    for (const RankOutcome& rank : machine.ranks) roles.all.push_back({&machine, &rank});
  }
  std::ranges::sort(roles.all, {}, [](const RankRef& ref) {
    return std::tuple(ref->signalled, ref->ended, ref->rank);
  });
  for (const RankRef& ref : roles.all) {
    const RankOutcome& rank = *ref.rank;
    // A scheduler signals every process of a job, so a rank can die of it before accel acts.
    const bool answers_stop = stop_signal != 0 && rank.stop_requested && !rank.status.ok();
    const bool told = rank.signalled || (stop_signal != 0 && rank.status.signal == stop_signal) ||
                      (answers_stop && died_of_stop(rank, stop_signal));
    const bool save_failed = answers_stop && !regrouped && !died_of_stop(rank, stop_signal);
    // An error may be a rank's answer to being stopped, unless it came first or is the cause's own.
    const bool own_fault =
        rank.words.is_error || is_crash(rank.status.signal) || repeats_error(rank, roles.causes);
    const bool failing = !told || save_failed || (stop_signal == 0 && own_fault);
    if (rank.status.ok()) {
      (told ? roles.stopped : roles.finished).push_back(ref);
    } else if (is_consequence(rank)) {
      roles.victims.push_back(ref);
    } else {
      (failing ? roles.causes : roles.stopped).push_back(ref);
    }
  }
  return roles;
}

json rank_json(const RankRef& ref) {
  const ExitStatus& status = ref->status;
  const RankSnapshot& position = ref->position;
  return {{"rank", ref->rank},
          {"host", ref.machine->host},
          {"device", ref->device},
          {"pid", ref->pid},
          {"exit_code", status.shell_code()},
          {"signal", status.signal != 0 ? json(signal_name(status.signal)) : json()},
          {"error", ref->words.text.empty() ? position.stack : ref->words.text},
          {"stack", position.stack},
          {"collective", position.waits.empty() ? json() : json(describe(position.waits.front()))}};
}

RankRefs in_order(RankRefs ranks) {
  std::ranges::sort(ranks, {}, [](const RankRef& ref) { return ref->rank; });
  return ranks;
}

void name_cause(const HangAnalysis& holdup, json& details) {
  if (holdup.culprits.empty()) return;
  details["cause"] = rank_json(holdup.culprits.front());
  details["cause"]["hint"] = holdup.hint;
  if (const std::string& error = holdup.culprits.front()->position.handling; !error.empty())
    details["cause"]["error"] = error;
}

/// The least time for which the machines that still have ranks have made no progress.
double idle_time(const RankRefs& ranks) {
  std::optional<double> least;
  for (const RankRef& ref : ranks) {
    if (ref->position.state == '?' && !ref->signalled) continue;
    least = std::min(least.value_or(ref.machine->idle), ref.machine->idle);
  }
  return least.value_or(0);
}

std::string explain(const std::string& opening, const RankRefs& ranks, const HangAnalysis& holdup) {
  ReportWriter prose{opening + (holdup.finding.empty() ? "" : "; " + headline(holdup))};
  show_positions(ranks, holdup, prose);
  if (std::ranges::any_of(ranks, [](const RankRef& ref) { return ref.machine->has_output; }))
    prose.note("output went on, but from beside a main thread that stood still");
  return prose.text;
}

/// Every error blames another rank, so the cause is found as in a hang.
void explain_consequences(Roles& roles, Report& report, json& details) {
  const RankRefs ranks = in_order(roles.all);
  HangAnalysis holdup = analyze_hang(ranks);
  // A rank's abort or timeout comes before the connections that it closes.
  const RankRef first = *std::ranges::max_element(
      roles.victims, {}, [](const RankRef& ref) { return ref->words.trouble; });
  report.exit_code = first->signalled ? kExitFailure : first->status.shell_code();
  if (first->words.trouble == Trouble::timeout && holdup.hint.empty() && !holdup.culprits.empty()) {
    holdup.hint = "if it is only slow, give init_process_group a longer timeout";
  }
  if (holdup.hint.empty() && holdup.culprits.empty())
    holdup.hint = hint_for_words(first->words.text);
  if (holdup.hint.empty() && first->words.trouble == Trouble::mismatch) {
    holdup.hint =
        "ranks passed tensors of different sizes to a collective; "
        "--env TORCH_DISTRIBUTED_DEBUG=DETAIL names them";
  } else if (holdup.hint.empty() && holdup.finding.empty() && !roles.stopped.empty()) {
    holdup.hint =
        fmt::format("the cause may be in {}, which did not exit", name_ranks(roles.stopped));
  }
  constexpr std::array kTroubles{"failed", "lost its connection to others",
                                 "timed out waiting for others", "met a collective unlike its own",
                                 "found its port taken"};
  const std::string victim = fmt::format(
      "rank {} {}", first->rank, kTroubles.at(static_cast<std::size_t>(first->words.trouble)));
  ReportWriter prose{fmt::format("job failed after {}: {}", text::duration(report.seconds),
                                 holdup.finding.empty()
                                     ? victim + "; accel cannot tell which rank is at fault"
                                     : headline(holdup))};
  prose.paragraph(victim + ":\n" + indented(first->words.text));
  show_positions(ranks, holdup, prose);
  report.text = prose.text;
  name_cause(holdup, details);
  for (const RankRef& culprit : holdup.culprits) {
    for (RankRefs* role : {&roles.victims, &roles.stopped, &roles.finished}) {
      std::erase_if(*role, [&](const RankRef& ref) { return ref.rank == culprit.rank; });
    }
    roles.causes.push_back(culprit);
  }
}

bool has_known_cause(const Roles& roles) {
  return !roles.causes.empty() &&
         (!roles.causes.front()->signalled || roles.causes.front()->words.is_error);
}

void explain_failure(const Roles& roles, Report& report, json& details) {
  const RankRef culprit = roles.causes.front();
  // A culprit that accel had to stop before it could exit has no code of its own.
  const bool during_stop = report.stop_signal != 0 && culprit->stop_requested;
  const bool cut_short = !during_stop && culprit->signalled && culprit->status.signal != 0 &&
                         !is_crash(culprit->status.signal);
  report.exit_code = cut_short ? kExitFailure : culprit->status.shell_code();

  ReportWriter prose{fmt::format("job failed after {}: {} {}", text::duration(report.seconds),
                                 culprit.name(),
                                 cut_short || culprit->lingered ? "raised an error and did not exit"
                                                                : culprit->status.describe())};
  if (during_stop) {
    prose.text += fmt::format(" while it was stopping for {}, and may not have saved",
                              signal_name(report.stop_signal));
  }
  prose.paragraph(culprit->words.text);
  const std::string hint = cut_short ? "" : hint_for(culprit);
  if (!hint.empty()) prose.note("hint: " + hint);
  details["cause"] = rank_json(culprit);
  details["cause"]["hint"] = hint;

  std::vector<RankRefs> groups =
      group_by(roles.causes, [](const RankOutcome& rank) { return fingerprint(rank.words.text); });
  for (std::size_t i = 0; i < groups.size(); ++i) {
    std::erase_if(groups[i], [&](const RankRef& ref) { return ref.rank == culprit.rank; });
    if (groups[i].empty()) continue;
    if (i == 0) {
      const bool alike = culprit->words.is_error || groups[i].front()->status == culprit->status;
      prose.note(name_ranks(groups[i]) + (alike ? " failed the same way" : " also failed"));
    } else if (i < kMostGroups) {
      prose.note(
          fmt::format("{} also {}", name_ranks(groups[i]), groups[i].front()->status.describe()));
      prose.paragraph(groups[i].front()->words.text);
    } else {
      RankRefs rest;
      for (; i < groups.size(); ++i) rest.insert(rest.end(), groups[i].begin(), groups[i].end());
      prose.note(name_ranks(rest) + " also failed, in other ways");
    }
  }
  if (!roles.victims.empty()) {
    prose.note(fmt::format("{} then lost {} connection to rank {}", name_ranks(roles.victims),
                           roles.victims.size() == 1 ? "its" : "their", culprit->rank));
  }
  if (!roles.stopped.empty()) prose.note("accel stopped " + name_ranks(roles.stopped));
  report.text = prose.text;
}

/// No rank has an error of its own, and all of them need the store.
void explain_dead_store(const Roles& roles, const Outcome& machine, Report& report) {
  const RankRef first = roles.victims.front();
  report.exit_code = first->signalled ? kExitFailure : first->status.shell_code();
  ReportWriter prose{fmt::format("job failed after {}: the host of the workers' store {}",
                                 text::duration(report.seconds), machine.store_death)};
  prose.paragraph(fmt::format("{} then failed:\n{}", name_ranks(in_order(roles.victims)),
                              indented(first->words.text)));
  prose.note(
      "hint: accel did not end the store; see dmesg for a kill that freed memory, and "
      "check for a script that kills Python processes");
  report.text = prose.text;
}

/// Names the saves that accel ended. The launcher has already named leftovers as it ended them.
void add_cut_saves(const std::vector<Outcome>& machines, Report& report, json& details) {
  ReportWriter prose{report.text};
  json& cut = details["cut_short"] = json::array();
  std::size_t ranks = 0;
  for (const Outcome& machine : machines) {
    for (const RankOutcome& rank : machine.ranks) {
      if (rank.cut_save.empty()) continue;
      const std::string what =
          fmt::format("rank {} was still {} when accel ended it", rank.rank, rank.cut_save);
      if (++ranks <= kMostGroups) prose.note(what + ", so that save may be incomplete");
      cut.push_back({{"host", machine.host}, {"text", what}});
    }
    for (const std::string& what : machine.cut_orphans)
      cut.push_back({{"host", machine.host}, {"text", what}});
  }
  if (ranks > kMostGroups)
    prose.note("and so were " + text::count(ranks - kMostGroups, "other rank"));
  if (!report.text.empty()) report.text = prose.text;
}

/// What a signal's report adds about a job that had stopped making progress.
std::string explain_if_stuck(const std::string& opening, const RankRefs& ranks, json& details) {
  const double idle = idle_time(ranks);
  const bool warned =
      std::ranges::any_of(ranks, [](const RankRef& ref) { return ref.machine->warned; });
  const bool waiting =
      std::ranges::any_of(ranks, [](const RankRef& ref) { return !ref->position.waits.empty(); });
  if (idle == 0 || !(warned || waiting)) return opening;
  const HangAnalysis holdup = analyze_hang(ranks);
  if (warned) name_cause(holdup, details);
  return explain(fmt::format("{}, {}with no progress for {}", opening, warned ? "stuck " : "",
                             text::duration(idle)),
                 ranks, holdup);
}

/// Whoever is blamed, a GPU that is unwell may be why.
void add_gpu_faults(const std::vector<Outcome>& machines, Report& report, json& details) {
  constexpr std::size_t kMostShown = 8;
  ReportWriter prose{report.text};
  json& faults = details["gpu_faults"] = json::array();
  for (const Outcome& machine : machines) {
    for (const std::string& fault : machine.gpu_faults) {
      if (faults.size() < kMostShown) prose.note(fmt::format("on {}, {}", machine.host, fault));
      faults.push_back({{"host", machine.host}, {"text", fault}});
    }
  }
  if (faults.size() > kMostShown)
    prose.note(fmt::format("and {} more such faults", faults.size() - kMostShown));
  report.text = prose.text;
}

}  // namespace

HangWarning explain_stall(const std::vector<Outcome>& machines) {
  const RankRefs ranks = in_order(roles_of(machines, 0).all);
  const HangAnalysis holdup = analyze_hang(ranks);
  HangWarning stall{explain("job may be hung: no progress for " + text::duration(idle_time(ranks)),
                            ranks, holdup)};
  for (const RankRef& ref : ranks) stall.summary_key += ref->position.site + "\n";
  return stall;
}

Report judge(std::vector<Outcome> machines, const AttemptContext& context) {
  infer_waits(machines);
  Report report{.attempt = context.attempt};
  const Outcome* signalled = nullptr;
  const Outcome* unstarted = nullptr;
  const Outcome* storeless = nullptr;
  double hung_after = 0;
  for (const Outcome& machine : machines) {
    report.seconds = std::max(report.seconds, machine.seconds);
    report.productive = std::max(report.productive, machine.productive);
    report.importing = std::max(report.importing, machine.importing);
    hung_after = std::max(hung_after, machine.hung_after);
    // An output that closes is often the effect of a signal.
    if (machine.stop_signal != 0 && (!signalled || signalled->stop_signal == SIGPIPE))
      signalled = &machine;
    if (!machine.store_death.empty()) storeless = &machine;
    if (!machine.start_error.empty() && !unstarted) unstarted = &machine;
  }
  const int stop_signal = report.stop_signal = signalled ? signalled->stop_signal : 0;
  const bool regrouped = context.regrouped && !signalled;
  Roles roles = roles_of(machines, stop_signal, regrouped);
  // A slow save may outlast the hang timeout, and the job then finish while accel waits for it.
  if (!roles.all.empty() && roles.finished.size() == roles.all.size()) hung_after = 0;
  const auto on = [&](const Outcome* machine) {
    return machines.size() > 1 ? " on " + machine->host : "";
  };
  const auto ended_alone = [](const RankRef& ref) { return !ref->signalled; };
  const auto failed_first = [](const RankRef& ref) { return !ref->stop_requested; };

  json details{{"cause", nullptr}};
  if (unstarted) {
    report.result = Result::not_started;
    report.exit_code = std::clamp(unstarted->start_exit_code, 1, 255);
    report.text = fmt::format("job did not start{}: {}", on(unstarted), unstarted->start_error);
  } else if (!context.lost.empty() && !signalled) {
    // Whatever the others raised, and in whatever words, followed from that.
    roles.victims.insert(roles.victims.end(), roles.causes.begin(), roles.causes.end());
    roles.causes.clear();
    report.result = Result::failed;
    report.exit_code = kExitTimeout;
    report.text = fmt::format("job interrupted after {}: it is without {}",
                              text::duration(report.seconds), context.lost);
  } else if (hung_after > 0) {
    report.result = Result::hung;
    report.exit_code = kExitTimeout;
    const HangAnalysis holdup = analyze_hang(in_order(roles.all));
    name_cause(holdup, details);
    report.text = explain(fmt::format("job hung after {}: no progress for {}",
                                      text::duration(report.seconds), text::duration(hung_after)),
                          in_order(roles.all), holdup);
  } else if (std::ranges::any_of(roles.causes, ended_alone) ||
             (signalled && !roles.causes.empty()) ||
             (!signalled && !regrouped && !(roles.causes.empty() && roles.victims.empty()))) {
    report.result = Result::failed;
    if (signalled || has_known_cause(roles) || roles.victims.empty()) {
      explain_failure(roles, report, details);
    } else if (storeless) {
      explain_dead_store(roles, *std::exchange(storeless, nullptr), report);
    } else {
      explain_consequences(roles, report, details);
    }
  } else if (signalled) {
    report.result = Result::stopped;
    report.exit_code = kExitSignalBase + stop_signal;
    const bool alone = std::ranges::count(machines, stop_signal, &Outcome::stop_signal) == 1;
    if (stop_signal != SIGPIPE) {
      report.text =
          explain_if_stuck(fmt::format("job stopped by {}{} after {}", signal_name(stop_signal),
                                       alone ? on(signalled) : "", text::duration(report.seconds)),
                           in_order(roles.all), details);
    }
  } else if (regrouped && roles.finished.size() < roles.all.size()) {
    report.result = Result::regrouped;
    for (const RankRef& ref : roles.stopped) {
      if (ref->status.ok() || ref->status.shell_code() == kExitSignalBase + SIGTERM) continue;
      report.text = fmt::format("{} {} as it stopped for the arrival, and may not have saved",
                                ref.name(), ref->status.describe());
    }
  }
  const bool went_wrong = report.result == Result::failed || report.result == Result::hung;
  if (went_wrong) {
    ReportWriter prose{report.text};
    if (storeless) prose.note("the host of the workers' store " + storeless->store_death);
    // The restart is what the signal has stopped, and a scheduler requeues on the signal's code.
    if (signalled && decide_restart(report.result, context).goes_on &&
        (report.result == Result::hung || std::ranges::any_of(roles.causes, failed_first))) {
      report.exit_code = kExitSignalBase + stop_signal;
      prose.note(
          fmt::format("the job was then stopped by {}{}", signal_name(stop_signal), on(signalled)));
    }
    report.text = prose.text;
    add_gpu_faults(machines, report, details);
  }
  add_cut_saves(machines, report, details);
  for (const Outcome& machine : machines) {
    if (details["cause"].is_object() &&
        std::ranges::count(machine.ranks, details["cause"]["rank"].get<int>(), &RankOutcome::rank) >
            0)
      report.culprit = static_cast<int>(&machine - machines.data());
  }
  const bool all_signalled = std::ranges::count(machines, 0, &Outcome::stop_signal) == 0;
  report.restart = decide_restart(report.result, context,
                                  !signalled      ? Signalled::none
                                  : all_signalled ? Signalled::all
                                                  : Signalled::some);
  if (report.result == Result::succeeded) details.erase("cause");

  details["result"] = report.result;
  details["exit_code"] = report.exit_code;
  details["seconds"] = report.seconds;
  details["text"] = report.text;
  details["headline"] = report.text.substr(0, report.text.find('\n'));
  details["machines"] = machines.empty() ? 0 : machines.front().machines;
  details["world_size"] = machines.empty() ? 0 : machines.front().world_size;
  for (const auto& [part, ranks] : {std::pair{"cause", &roles.causes},
                                    {"consequence", &roles.victims},
                                    {"stopped", &roles.stopped},
                                    {"finished", &roles.finished}}) {
    for (const RankRef& ref : *ranks) {
      details["ranks"].emplace_back(rank_json(ref))["part"] =
          hung_after > 0 && ref->signalled ? "stopped" : part;
    }
  }
  report.details = std::move(details);
  if (signalled && report.restart.out_of_restarts && !report.text.empty())
    report.text += "\n\n  with a restart left (--max_restarts), the other machines would go on";
  return report;
}

void add_verdict(JobStatus& job, const Answer& positions) {
  if (!JobStatus(positions).seems_stuck) return;
  std::vector<Outcome> outcomes;
  for (const MachineStatus& machine : positions.machines) {
    if (machine.outcome) outcomes.push_back(read_outcome(*machine.outcome));
  }
  job.state = "stuck";
  job.verdict = explain_stall(outcomes).text;
}

}  // namespace accel::render
