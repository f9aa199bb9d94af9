#include "diagnose/report.hpp"

#include <algorithm>
#include <array>
#include <csignal>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/os/error.hpp"
#include "base/text.hpp"
#include "diagnose/hang.hpp"
#include "diagnose/hints.hpp"

namespace accel::diagnose {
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

Roles roles_of(const std::vector<Outcome>& machines, int stop_signal) {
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
    const bool told = rank.signalled || (stop_signal != 0 && rank.status.signal == stop_signal);
    // A rank that was already failing when it was told to stop still counts as failing.
    const bool failing =
        !told || (stop_signal == 0 && (rank.words.is_error || is_crash(rank.status.signal)));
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

std::string indented(std::string_view lines) {
  return "  " + text::replace_all(lines, "\n", "\n  ");
}

/// A report's text: a headline, then paragraphs.
struct Prose {
  void quote(const LastWords& words) {
    if (words.text.empty()) return;
    text += "\n\n" + indented(words.text);
    in_notes = false;
  }
  void note(std::string_view line) {
    text += (in_notes ? "\n" : "\n\n") + indented(line);
    in_notes = true;
  }

  std::string text;
  bool in_notes = false;
};

json describe(const RankRef& ref) {
  const ExitStatus& status = ref->status;
  return {{"rank", ref->rank},
          {"host", ref.machine->host},
          {"device", ref->device},
          {"pid", ref->pid},
          {"exit_code", status.shell_code()},
          {"signal", status.signal != 0 ? json(signal_name(status.signal)) : json()},
          {"error", ref->words.text}};
}

void explain_failure(const Roles& roles, Report& report, json& details) {
  const bool cause_known = !roles.causes.empty() && (!roles.causes.front()->signalled ||
                                                     roles.causes.front()->words.is_error);
  const RankRef culprit =
      cause_known || roles.victims.empty() ? roles.causes.front() : roles.victims.front();
  // A culprit that accel had to stop before it could exit has no code of its own.
  const bool cut_short =
      culprit->signalled && culprit->status.signal != 0 && !is_crash(culprit->status.signal);
  report.exit_code = cut_short ? kExitFailure : culprit->status.shell_code();

  Prose prose{
      fmt::format("job failed after {}: {} {}", text::duration(report.seconds), culprit.name(),
                  cut_short ? "raised an error and did not exit" : culprit->status.describe())};
  prose.quote(culprit->words);
  const std::string hint = cut_short ? "" : hint_for(culprit);
  if (!hint.empty()) prose.note("hint: " + hint);
  details["cause"] = describe(culprit);
  details["cause"]["hint"] = hint;

  std::vector<RankRefs> groups = group_by_words(roles.causes);
  for (std::size_t i = 0; i < groups.size(); ++i) {
    std::erase_if(groups[i], [&](const RankRef& ref) { return ref.rank == culprit.rank; });
    if (groups[i].empty()) continue;
    if (i == 0 && cause_known) {
      const bool alike = culprit->words.is_error || groups[i].front()->status == culprit->status;
      prose.note(name_ranks(groups[i]) + (alike ? " failed the same way" : " also failed"));
    } else if (i < kMostGroups) {
      prose.note(
          fmt::format("{} also {}", name_ranks(groups[i]), groups[i].front()->status.describe()));
      prose.quote(groups[i].front()->words);
    } else {
      RankRefs rest;
      for (; i < groups.size(); ++i) rest.insert(rest.end(), groups[i].begin(), groups[i].end());
      prose.note(name_ranks(rest) + " also failed, in other ways");
    }
  }
  if (cause_known && !roles.victims.empty()) {
    prose.note(fmt::format("{} then lost {} connection to rank {}", name_ranks(roles.victims),
                           roles.victims.size() == 1 ? "its" : "their", culprit->rank));
  } else if (!roles.victims.empty() && !roles.finished.empty()) {
    prose.note(fmt::format(
        "hint: {} exited with code 0 while others still needed it; every rank must enter the same "
        "collectives",
        name_ranks(roles.finished)));
  } else if (!roles.victims.empty() && !roles.stopped.empty()) {
    prose.note(fmt::format(
        "hint: this looks like a consequence; the cause may be in {}, which did not exit",
        name_ranks(roles.stopped)));
  }
  if (!roles.stopped.empty()) prose.note("accel stopped " + name_ranks(roles.stopped));
  report.text = prose.text;
}

void explain_hang(const Roles& roles, double timeout, Report& report, json& details) {
  report.exit_code = kExitTimeout;
  RankRefs ranks = roles.all;
  std::ranges::sort(ranks, {}, [](const RankRef& ref) { return ref->rank; });
  const Laggards laggards = find_laggards(ranks);
  Prose prose{fmt::format("job hung after {}: no progress for {}", text::duration(report.seconds),
                          text::duration(timeout))};
  if (!laggards.ranks.empty()) {
    const RankRef first = laggards.ranks.front();
    prose.text += fmt::format(
        "; {} {}", first.name(),
        first->state == '?' ? first->status.describe() + " too early" : laggards.reason);
    if (laggards.ranks.size() > 1) {
      prose.note("the same goes for " +
                 name_ranks({laggards.ranks.begin() + 1, laggards.ranks.end()}));
    }
    details["cause"] = describe(first);
    std::ranges::stable_partition(ranks,
                                  [&](const RankRef& ref) { return ref.rank == first.rank; });
  }
  std::erase_if(ranks, [](const RankRef& ref) { return ref->state == '?'; });
  for (RankRefs& group : group_by_words(ranks)) {
    const LastWords words = group.front()->words;
    while (!group.empty()) {
      const std::string where = whereabouts(*group.front().rank);
      const auto elsewhere = std::ranges::stable_partition(
          group, [&](const RankRef& ref) { return whereabouts(*ref.rank) == where; });
      if (!where.empty() || !words.text.empty()) {
        prose.note(fmt::format("{}{}{}", name_ranks({group.begin(), elsewhere.begin()}),
                               where.empty() ? "" : " " + where,
                               words.text.empty() || words.is_error ? "" : " last wrote"));
      }
      group.erase(group.begin(), elsewhere.begin());
    }
    // The first line of a dump only names the signal with which accel asked for it.
    const bool dump = find_crash_dump(words.text) == 0 && text::contains(words.text, "\n");
    if (!words.text.empty()) {
      prose.text += ":\n" + indented(dump ? words.text.substr(words.text.find('\n') + 1)
                                          : indented(words.text));
    }
  }
  report.text = prose.text;
}

}  // namespace

bool is_consequence(const RankOutcome& rank) {
  // An abort is how an uncaught C++ exception ends; other signals are nobody else's doing.
  const int signal = rank.status.signal;
  return rank.words.blames_peer && (signal == 0 || signal == SIGABRT || rank.signalled);
}

Report judge(const std::vector<Outcome>& machines) {
  Report report;
  const Outcome* signalled = nullptr;
  const Outcome* unstarted = nullptr;
  double hung_after = 0;
  for (const Outcome& machine : machines) {
    report.seconds = std::max(report.seconds, machine.seconds);
    hung_after = std::max(hung_after, machine.hung_after);
    if (machine.stop_signal != 0 && !signalled) signalled = &machine;
    if (!machine.start_error.empty() && !unstarted) unstarted = &machine;
  }
  const int stop_signal = signalled ? signalled->stop_signal : 0;
  const Roles roles = roles_of(machines, stop_signal);
  const auto on = [&](const Outcome* machine) {
    return machines.size() > 1 ? " on " + machine->host : "";
  };
  const auto ended_alone = [](const RankRef& ref) { return !ref->signalled; };

  json details{{"cause", nullptr}};
  if (unstarted) {
    report.ending = Ending::not_started;
    report.exit_code = std::clamp(unstarted->start_exit_code, 1, 255);
    report.text = fmt::format("job did not start{}: {}", on(unstarted), unstarted->start_error);
  } else if (hung_after > 0) {
    report.ending = Ending::hung;
    explain_hang(roles, hung_after, report, details);
  } else if (std::ranges::any_of(roles.causes, ended_alone) ||
             (!signalled && !(roles.causes.empty() && roles.victims.empty()))) {
    report.ending = Ending::failed;
    explain_failure(roles, report, details);
  } else if (signalled) {
    report.ending = Ending::stopped;
    report.exit_code = kExitSignalBase + stop_signal;
    const bool alone = std::ranges::count(machines, stop_signal, &Outcome::stop_signal) == 1;
    if (stop_signal != SIGPIPE) {
      report.text = fmt::format("job stopped by {}{} after {}", signal_name(stop_signal),
                                alone ? on(signalled) : "", text::duration(report.seconds));
    }
  }
  report.restartable =
      !signalled && (report.ending == Ending::failed || report.ending == Ending::hung);
  if (report.ending == Ending::succeeded) details.erase("cause");

  constexpr std::array kEndings{"succeeded", "failed", "hung", "stopped", "not_started"};
  details["result"] = kEndings[static_cast<int>(report.ending)];
  details["exit_code"] = report.exit_code;
  details["seconds"] = report.seconds;
  details["text"] = report.text;
  for (const auto& [part, ranks] : {std::pair{"cause", &roles.causes},
                                    {"consequence", &roles.victims},
                                    {"stopped", &roles.stopped},
                                    {"finished", &roles.finished}}) {
    for (const RankRef& ref : *ranks) {
      details["ranks"].emplace_back(describe(ref))["part"] =
          hung_after > 0 && ref->signalled ? "stopped" : part;
    }
  }
  report.json = details.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
  return report;
}

}  // namespace accel::diagnose
