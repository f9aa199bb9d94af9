#include "diagnose/hang.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/text.hpp"

namespace accel::diagnose {
namespace {

/// Whether the top of a Python stack is inside a call that waits for other ranks.
bool stack_awaits_peers(const RankOutcome& rank) {
  const text::Strings lines = text::split(rank.words.text, "\n");
  if (lines.size() < 2) return false;
  return text::contains(lines[1], "torch/distributed/") ||
         text::contains(lines[1], "torch/nn/parallel/") ||
         text::contains(lines[1], "in _engine_run_backward");
}

bool awaits_peers(const RankOutcome& rank) {
  return !rank.progress.collective.empty() || stack_awaits_peers(rank);
}

}  // namespace

Laggards find_laggards(const RankRefs& ranks) {
  Laggards found;
  const auto some_but_not_all = [&](const char* reason, auto&& matches) {
    found = {.reason = reason};
    std::ranges::copy_if(ranks, std::back_inserter(found.ranks),
                         [&](const RankRef& ref) { return matches(*ref.rank); });
    return !found.ranks.empty() && found.ranks.size() < ranks.size();
  };
  std::uint64_t most_collectives = 0;
  bool anyone_waits = false;
  for (const RankRef& ref : ranks) {
    most_collectives = std::max(most_collectives, ref->progress.collectives);
    anyone_waits |= awaits_peers(*ref.rank);
  }

  // The surest evidence comes first.
  some_but_not_all("is stopped, by a signal or a debugger",
                   [](const RankOutcome& rank) { return rank.state == 'T' || rank.state == 't'; });
  if (!found.ranks.empty()) return found;
  const bool named =
      some_but_not_all("is behind",
                       [&](const RankOutcome& rank) {
                         return anyone_waits && rank.progress.collectives < most_collectives;
                       }) ||
      some_but_not_all("has not joined the collective that the others wait in",
                       [](const RankOutcome& rank) { return !awaits_peers(rank); }) ||
      some_but_not_all("is still running, while the others have ended",
                       [](const RankOutcome& rank) { return rank.state != '?'; });
  return named ? found : Laggards{};
}

std::string whereabouts(const RankOutcome& rank) {
  const contract::Progress& progress = rank.progress;
  if (progress.beats == 0) return "";
  if (progress.collective.empty()) {
    return fmt::format("at step {}, after collective {}", progress.step, progress.collectives);
  }
  return fmt::format("at step {}, in {} (collective {})", progress.step, progress.collective,
                     progress.collectives);
}

}  // namespace accel::diagnose
