#include "analysis/hang_analysis.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include <fmt/format.h>

#include "base/process_tree.hpp"
#include "base/text.hpp"

namespace accel::analysis {
namespace {

constexpr auto kSameCollectives = "every rank must enter the same collectives";

RankRefs those(const RankRefs& ranks, const std::function<bool(const RankOutcome&)>& wanted) {
  RankRefs found;
  std::ranges::copy_if(ranks, std::back_inserter(found),
                       [&](const RankRef& ref) { return wanted(*ref.rank); });
  return found;
}

bool waits(const RankOutcome& rank) { return !rank.position.waits.empty(); }
bool has_left(const RankOutcome& rank) { return rank.position.state == '?' || rank.position.over; }
bool is_seen(const RankOutcome& rank) {
  return has_left(rank) || !rank.position.site.empty() || !rank.position.entered.empty();
}

bool is_missing_from(const Wait& wait, const RankOutcome& rank) {
  if (!wait.members.empty() && std::ranges::count(wait.members, rank.rank) == 0) return false;
  const auto entered = rank.position.entered.find(wait.group);
  return wait.number == 0 || entered == rank.position.entered.end() ||
         entered->second < wait.number;
}

std::string number_of(const Wait& wait) {
  return fmt::format("number {} of {}", wait.number,
                     wait.group.empty() ? "the default group" : "group " + wait.group);
}

/// What must be the same on all ranks for a collective to finish.
std::string signature(const Wait& wait) {
  // The ranks of the others, such as scatter, rightly pass different tensors.
  const bool same_inputs = text::contains(wait.kind, "reduce") ||
                           text::contains(text::replace_all(wait.kind, "_", ""), "allgather") ||
                           wait.kind == "broadcast";
  return fmt::format("{} {} {}", number_of(wait), wait.kind, same_inputs ? wait.shapes : "");
}

bool is_join(const Wait& wait) { return wait.kind == "init_process_group" || wait.kind == "join"; }

bool is_between_two(const Wait& wait) {
  return text::contains(wait.kind, "send") || text::contains(wait.kind, "recv");
}

std::optional<HangAnalysis> stopped_ranks(const RankRefs& ranks) {
  RankRefs stopped =
      those(ranks, [](const RankOutcome& rank) { return is_stopped(rank.position.state); });
  if (stopped.empty()) return std::nullopt;
  return HangAnalysis{std::move(stopped), "is stopped, by a signal or a debugger"};
}

std::optional<HangAnalysis> wrong_claims(const RankRefs& ranks) {
  const RankRefs joined =
      those(ranks, [](const auto& rank) { return rank.position.claimed_rank >= 0; });
  const RankRefs joining = those(joined, [](const RankOutcome& rank) {
    return waits(rank) && is_join(rank.position.waits.front());
  });
  if (joining.empty()) return std::nullopt;
  const std::string hint =
      "leave rank and world_size out of init_process_group, or take them from "
      "$RANK and $WORLD_SIZE";
  std::map<int, int> claims;
  for (const RankRef& ref : joined) ++claims[ref->position.claimed_rank];
  const RankRefs doubles = those(joined, [&](const RankOutcome& rank) {
    return rank.position.claimed_rank != rank.rank && claims[rank.position.claimed_rank] > 1;
  });
  if (!doubles.empty()) {
    const int claimed = doubles.front()->position.claimed_rank;
    return HangAnalysis{
        doubles, fmt::format("joined as rank {}", claimed),
        fmt::format("two processes think that they are rank {}; {}", claimed, hint)};
  }
  const RankRefs expecting = those(joining, [&](const RankOutcome& rank) {
    return rank.position.claimed_world_size > std::ssize(ranks);
  });
  if (expecting.empty()) return std::nullopt;
  const std::string finding = fmt::format("asked for a world of {}, but the job has {}",
                                          expecting.front()->position.claimed_world_size,
                                          text::count(std::ssize(ranks), "rank"));
  if (expecting.size() == ranks.size()) return HangAnalysis{{}, "the script " + finding, hint};
  return HangAnalysis{expecting, finding, hint};
}

/// Ranks that others wait for, and that wait for nobody themselves.
std::optional<HangAnalysis> absent_ranks(const RankRefs& ranks, const RankRefs& waiters) {
  std::map<std::string, const Wait*> different;
  for (const RankRef& ref : waiters) {
    for (const Wait& wait : ref->position.waits) {
      // Recorded collectives come first: they say whom they wait for.
      different.emplace(
          fmt::format("{} {} {}", wait.number == 0, signature(wait), text::ranges(wait.members)),
          &wait);
    }
  }
  const auto missed_by = [&](const RankOutcome& rank) -> const Wait* {
    for (const auto& [key, wait] : different) {
      if (is_missing_from(*wait, rank)) return wait;
    }
    return nullptr;
  };
  const RankRefs absent = those(ranks, [&](const RankOutcome& rank) {
    const Wait* missed = waits(rank) ? nullptr : missed_by(rank);
    // A C++ rank is seen from the moment at which it joins.
    return missed && (is_seen(rank) || missed->kind == "join");
  });
  if (absent.empty()) return std::nullopt;

  const RankRefs left = those(absent, has_left);
  const RankRefs running = those(absent, std::not_fn(has_left));
  // A closed connection shows that somebody has left, and a slow rank would not have closed it.
  const bool cut_off = std::ranges::any_of(
      waiters, [](const RankRef& ref) { return ref->words.trouble == Trouble::lost_peer; });
  const bool timed_out = std::ranges::any_of(
      waiters, [](const RankRef& ref) { return ref->words.trouble == Trouble::timeout; });
  if (!running.empty() && (left.empty() || !cut_off || timed_out)) {
    // A rank that cannot answer may be waiting too, so those that are seen to be absent come first.
    const RankRefs seen =
        those(running, [](const RankOutcome& rank) { return rank.position.site != kNoAnswer; });
    const Wait& missed = *missed_by(*(seen.empty() ? running : seen).front().rank);
    if (seen.empty())
      return HangAnalysis{running, "does not answer, and may not have entered " + describe(missed)};
    if (missed.kind == kDeviceSync) return HangAnalysis{seen, "is not waiting like the others"};
    if (is_between_two(missed)) return HangAnalysis{seen, "keeps others waiting in " + missed.kind};
    return HangAnalysis{seen, "never entered " + describe(missed)};
  }
  if (waiters.size() == 1 && left.size() > 1 && left.size() == ranks.size() - 1) {
    return HangAnalysis{waiters,
                        fmt::format("entered {}, but all other ranks had finished",
                                    describe(waiters.front()->position.waits.front())),
                        kSameCollectives};
  }
  const RankRef first = left.front();
  if (first->position.state != '?') {
    return HangAnalysis{left, "came to the end of its program while others still needed it",
                        "it may have failed, and be kept alive by a thread; or else " +
                            std::string(kSameCollectives)};
  }
  return HangAnalysis{left, first->status.describe() + " while others still needed it",
                      first->words.has_traceback
                          ? "a rank that gives up should exit with another code"
                          : kSameCollectives};
}

/// Ranks that have entered fewer of a group's collectives than others, and are ahead in no group.
/// On a GPU this may be all the evidence, since a rank goes on past a collective that is
/// unfinished.
std::optional<HangAnalysis> ranks_behind(const RankRefs& ranks) {
  std::map<std::string, std::pair<std::int64_t, std::int64_t>> spans;
  for (const RankRef& ref : ranks) {
    for (const auto& [group, count] : ref->position.entered) {
      auto& [least, most] = spans.try_emplace(group, count, count).first->second;
      std::tie(least, most) = std::pair(std::min(least, count), std::max(most, count));
    }
  }
  std::optional<HangAnalysis> found;
  for (const RankRef& ref : ranks) {
    std::optional<Wait> missed;
    bool ahead = false;
    for (const auto& [group, count] : ref->position.entered) {
      ahead |= count > spans[group].first;
      if (count < spans[group].second)
        missed = {.kind = kUnknownCollective, .number = count + 1, .group = group};
    }
    if (!missed || ahead) continue;
    if (!found) found = HangAnalysis{{}, "never entered " + describe(*missed)};
    found->culprits.push_back(ref);
  }
  return found;
}

/// The collectives inside a CUDA graph leave no record, and only hold up their ranks' GPUs.
std::optional<HangAnalysis> ranks_not_on_gpu(const RankRefs& ranks) {
  RankRefs others = those(ranks, [](const auto& rank) { return !rank.position.waits_for_gpu; });
  if (others.empty() || others.size() == ranks.size()) return std::nullopt;
  return HangAnalysis{
      std::move(others), "is not waiting for its GPU like the other ranks",
      "they may wait for it in a collective that torch does not record, as in the replay "
      "of a CUDA graph"};
}

/// Every rank that is needed waits too, so they cannot all be in the same collective.
HangAnalysis odd_ranks(const RankRefs& ranks, const RankRefs& waiters) {
  struct Alike {
    const Wait* wait;
    RankRefs ranks;
  };
  using Camps = std::map<std::string, Alike>;
  std::map<std::tuple<std::int64_t, std::string, std::vector<int>>, Camps> by_number;
  Camps all;
  const auto enter = [](Camps& camps, const Wait& wait, const RankRef& ref) {
    camps.try_emplace(signature(wait), Alike{&wait}).first->second.ranks.push_back(ref);
  };
  for (const RankRef& ref : waiters) {
    // A rank of which nothing is known may well be in the same collective as the others.
    const Wait& first = ref->position.waits.front();
    if (first.number == 0 && first.kind == kUnknownCollective) continue;
    enter(all, first, ref);
    for (const Wait& wait : ref->position.waits) {
      if (wait.number > 0) enter(by_number[{wait.number, wait.group, wait.members}], wait, ref);
    }
  }
  for (auto& [key, camps] : by_number) {
    const auto& [number, group, members] = key;
    for (const RankRef& ref : ranks) {
      if (!members.empty() && std::ranges::count(members, ref->rank) == 0) continue;
      for (const Wait& done : ref->position.passed) {
        if (done.number == number && done.group == group) enter(camps, done, ref);
      }
    }
  }
  // A clash within one group is the cause of what its ranks then miss in others.
  const auto clash =
      std::ranges::find_if(by_number, [](const auto& entry) { return entry.second.size() > 1; });
  const Camps& camps = clash != by_number.end() ? clash->second : all;
  if (camps.size() < 2) return {};
  const Alike& most = std::ranges::max_element(camps, {}, [](const auto& entry) {
                        return entry.second.ranks.size();
                      })->second;

  RankRefs odd;
  const Wait* other = nullptr;
  bool telling = true;
  for (const auto& [key, camp] : camps) {
    // Whoever waits to receive may have been let down by anybody.
    telling &= !is_between_two(*camp.wait) && camp.wait->kind != kDeviceSync;
    if (&camp == &most) continue;
    if (!other) other = camp.wait;
    odd.insert(odd.end(), camp.ranks.begin(), camp.ranks.end());
  }
  if (!telling) return {{}, "the ranks wait for one another"};
  const bool only_shapes = other->kind == most.wait->kind && clash != by_number.end();
  const bool in_other_group = other->group != most.wait->group;
  const std::string hint =
      only_shapes ? fmt::format(
                        "every rank must pass {} tensors of the same shape and type; pad "
                        "them, or drop the last batch",
                        other->kind)
                  : kSameCollectives + std::string(in_other_group ? ", in the same order" : "");
  if (most.ranks.size() <= odd.size()) {
    const std::string where = clash != by_number.end() ? " (" + number_of(*other) + ")" : "";
    return {{}, "ranks are in different collectives" + where, hint};
  }
  return {odd,
          fmt::format("entered {}, where {} entered {}", describe(*other), name_ranks(most.ranks),
                      text::trim(most.wait->kind + " " + most.wait->shapes)),
          only_shapes || other->site.empty() || other->site == most.wait->site
              ? hint
              : fmt::format("only {} reached {}; {}", name_ranks(odd), other->site, hint)};
}

// The surest evidence comes first.
HangAnalysis compare_positions(const RankRefs& ranks) {
  if (const auto found = stopped_ranks(ranks)) return *found;
  if (const auto found = wrong_claims(ranks)) return *found;
  const RankRefs waiters = those(ranks, waits);
  if (waiters.empty()) {
    const RankRefs running = those(ranks, std::not_fn(has_left));
    if (running.empty()) return {};
    if (running.size() < ranks.size())
      return {running, "is still running, while the others have ended"};
    if (const auto found = ranks_behind(ranks)) return *found;
    return ranks_not_on_gpu(ranks).value_or(HangAnalysis{});
  }
  if (const auto found = absent_ranks(ranks, waiters)) return *found;
  HangAnalysis found = odd_ranks(ranks, waiters);
  const bool all_recorded = std::ranges::all_of(ranks, [](const RankRef& ref) {
    return waits(*ref.rank) && ref->position.waits.front().number > 0;
  });
  if (found.finding.empty() && all_recorded) {
    found = {{},
             "all ranks have entered " + describe(waiters.front()->position.waits.front()),
             "a device, the network or a file system may have failed; 'accel test' checks the "
             "first two"};
  }
  return found;
}

}  // namespace

std::string describe(const Wait& wait) {
  return wait.kind + (wait.shapes.empty() ? "" : " " + wait.shapes) +
         (wait.number > 0 ? " (" + number_of(wait) + ")" : "");
}

HangAnalysis analyze_hang(const RankRefs& ranks) {
  HangAnalysis found = compare_positions(ranks);
  // An exception that unwinds into a barrier explains the mismatch, and settles a tie.
  const RankRefs raisers =
      those(found.culprits.empty() ? ranks : found.culprits,
            [](const RankOutcome& rank) { return !rank.position.handling.empty(); });
  const RankRefs peers = those(
      ranks, [](const RankOutcome& rank) { return waits(rank) && rank.position.handling.empty(); });
  if (raisers.empty() || peers.empty() || !waits(*raisers.front().rank)) return found;
  return {
      raisers,
      "raised an exception, and entered " + describe(raisers.front()->position.waits.front()) +
          " while handling it",
      "the others do not know of the exception; leave collectives out of 'finally' and 'except'"};
}

}  // namespace accel::analysis
