#include "analysis/timing/pace.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace accel::analysis {
namespace {

/// A delay is named once it takes this share of the time.
constexpr double kNoticeable = 0.1;
/// Some communication, evaluation and work outside the model is normal, so those need this share.
constexpr double kLarge = 0.15;

struct Rank {
  const RankTiming* timing;
  const TimeUse* use;

  /// Returns the share of the rank's time that goes to the activity.
  double share(Activity activity) const {
    switch (activity) {
      case Activity::data: return use->shares->data;
      case Activity::loader_start: return use->loader_start;
      case Activity::communication: return use->shares->communication;
      case Activity::saving: return use->shares->saving;
      case Activity::script: return use->script;
      case Activity::evaluation: return use->evaluation;
      case Activity::model: break;
    }
    return std::max(use->shares->compute - use->script - use->evaluation, 0.0);
  }
};

using Ranks = std::vector<Rank>;

double mean_share(const Ranks& ranks, Activity activity) {
  double sum = 0;
  for (const Rank& rank : ranks) sum += rank.share(activity);
  return sum / static_cast<double>(ranks.size());
}

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return values.empty() ? -1 : *middle;
}

/// Returns the line at which `ranks` spend the most time on the activity, beyond what `others` do.
std::optional<Hotspot> hottest(Activity activity, const Ranks& ranks, const Ranks& others = {}) {
  std::map<Hotspot, double> excess;
  for (const auto& [group, sign] : {std::pair{&ranks, 1.0}, {&others, -1.0}}) {
    for (const Rank& rank : *group) {
      for (const auto& [hotspot, share] : rank.use->hotspots) {
        if (hotspot.activity == activity)
          excess[hotspot] += sign * share / static_cast<double>(group->size());
      }
    }
  }
  // A rank that waits for its loader's workers is always at its loop, which says nothing.
  const auto found = std::ranges::max_element(
      excess, {}, [](const auto& entry) { return std::pair(entry.first.in_worker, entry.second); });
  return found == excess.end() ? std::nullopt : std::optional(found->first);
}

Bottleneck bottleneck_of(Activity activity, const Ranks& ranks, const Ranks& others, double share) {
  const RankTiming& first = *ranks.front().timing;
  Bottleneck found{
      .activity = activity,
      .other_ranks = static_cast<int>(others.size()),
      .share = std::clamp(share, 0.0, 1.0),
      .hotspot = hottest(activity, ranks, activity == Activity::model ? others : Ranks()),
      .loader_workers = first.loader_workers,
      .idle_cores = first.idle_cores,
      .has_gpu = first.has_gpu};
  for (const Rank& rank : ranks) found.ranks.push_back(rank.timing->rank);
  std::ranges::sort(found.ranks);
  return found;
}

/// Splits the ranks into those that spend at least `least` on the activity, and the others.
std::pair<Ranks, Ranks> split(const Ranks& all, Activity activity, double least) {
  std::pair<Ranks, Ranks> parts;
  for (const Rank& rank : all)
    (rank.share(activity) >= least ? parts.first : parts.second).push_back(rank);
  return parts;
}

std::pair<double, double> range_of(const Ranks& all, Activity activity) {
  const auto [least, most] =
      std::ranges::minmax(all, {}, [&](const Rank& rank) { return rank.share(activity); });
  return {least.share(activity), most.share(activity)};
}

/// Returns the largest of the delays. One rank's delay costs the whole job as much, because the
/// other ranks wait for that rank in their next collective.
std::optional<Bottleneck> largest_delay(const Ranks& all) {
  std::optional<Bottleneck> largest;
  const auto consider = [&](Activity activity, const Ranks& ranks, const Ranks& others,
                            double share, double least) {
    if (share >= least && (!largest || share > largest->share))
      largest = bottleneck_of(activity, ranks, others, share);
  };
  for (const auto& [activity, least] : {std::pair{Activity::data, kNoticeable},
                                        {Activity::saving, kNoticeable},
                                        {Activity::script, kLarge},
                                        {Activity::evaluation, kLarge}}) {
    const auto [ranks, others] = split(all, activity, range_of(all, activity).second / 2);
    if (ranks.empty()) continue;
    const double share = mean_share(ranks, activity);
    const bool starts_workers =
        activity == Activity::data && mean_share(ranks, Activity::loader_start) > share / 2;
    consider(starts_workers ? Activity::loader_start : activity, ranks, others, share, least);
  }
  const auto [shortest, longest] = range_of(all, Activity::model);
  if (const auto [slow, others] = split(all, Activity::model, std::midpoint(shortest, longest));
      !slow.empty() && !others.empty()) {
    const auto gap = [&](Activity activity) {
      return mean_share(slow, activity) - mean_share(others, activity);
    };
    consider(Activity::model, slow, others,
             std::min(gap(Activity::model), -gap(Activity::communication)), kLarge);
  }
  // Even the rank that arrives last has to wait for the transfer itself.
  consider(Activity::communication, all, {}, range_of(all, Activity::communication).first, kLarge);
  return largest;
}

/// Returns the ranks with shares, or none if some of them have trained too briefly to be judged.
Ranks judged(const std::vector<RankTiming>& timings, TimeUse RankTiming::* stretch) {
  constexpr double kFewestSeconds = 4;
  Ranks ranks;
  for (const RankTiming& timing : timings) {
    const TimeUse& use = timing.*stretch;
    if (!use.shares) continue;
    if (use.seconds < kFewestSeconds || use.steps < 1) return {};
    ranks.push_back({&timing, &use});
  }
  return ranks;
}

Pace pace_of(const std::vector<RankTiming>& timings, TimeUse RankTiming::* stretch) {
  std::vector<double> rates, losses;
  std::vector<TimeShares> shares;
  for (const RankTiming& timing : timings) {
    const TimeUse& use = timing.*stretch;
    if (use.steps_per_second >= 0) rates.push_back(use.steps_per_second);
    if (use.shares) shares.push_back(*use.shares);
    if (timing.loss) losses.push_back(*timing.loss);
  }
  Pace pace{.steps_per_second = median(rates), .shares = mean_of(shares)};
  if (!losses.empty())
    pace.loss = std::reduce(losses.begin(), losses.end()) / static_cast<double>(losses.size());
  const Ranks ranks = judged(timings, stretch);
  if (ranks.empty()) return pace;
  pace.bottleneck = largest_delay(ranks);
  if (const Ranks whole = judged(timings, &RankTiming::whole); !pace.bottleneck && !whole.empty()) {
    pace.bottleneck = largest_delay(whole);
    if (pace.bottleneck) pace.bottleneck->is_recent = false;
  }
  if (!pace.bottleneck) {
    pace.bottleneck =
        bottleneck_of(Activity::model, ranks, {}, pace.shares.value_or(TimeShares{}).compute);
  }
  return pace;
}

}  // namespace

const char* Bottleneck::category() const {
  switch (activity) {
    case Activity::data:
    case Activity::loader_start: return "data";
    case Activity::communication: return "communication";
    case Activity::saving: return "saving";
    default: return "compute";
  }
}

Pace recent_pace(const std::vector<RankTiming>& ranks, const protocol::Steps& steps) {
  constexpr double kLongestForecast = 1e9;
  Pace pace = pace_of(ranks, &RankTiming::recent);
  std::vector<double> rates;
  for (const RankTiming& rank : ranks) {
    if (rank.lasting_rate > 0) rates.push_back(rank.lasting_rate);
  }
  if (steps.step >= 0 && steps.total >= steps.step && !rates.empty()) {
    pace.seconds_left =
        std::min(static_cast<double>(steps.total - steps.step) / median(rates), kLongestForecast);
  }
  return pace;
}

Pace whole_pace(const std::vector<RankTiming>& ranks) { return pace_of(ranks, &RankTiming::whole); }

}  // namespace accel::analysis
