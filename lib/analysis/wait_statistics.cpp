#include "analysis/wait_statistics.hpp"

#include <algorithm>
#include <span>

namespace accel::analysis {
namespace {

constexpr int kSamplesInSlice = 20;
constexpr std::size_t kMostSlices = 20;
constexpr int kFewestSlices = 4;
constexpr std::size_t kMostSites = 4;

using RankStatistics = std::pair<int, const WaitStatistics*>;

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   place - static_cast<double>(below));
}

/// Returns the source line at which a rank's share of time most exceeds the mean of the `others`.
Site excess_site(const WaitStatistics& statistics, std::span<const RankStatistics> others) {
  Site found;
  double most = 0;
  for (auto [site, excess] : statistics.sites) {
    for (const auto& [rank, other] : others) {
      const auto theirs = other->sites.find(site);
      if (theirs != other->sites.end())
        excess -= theirs->second / static_cast<double>(others.size());
    }
    if (excess > most) std::tie(found, most) = std::pair(site, excess);
  }
  return found;
}

}  // namespace

void WaitMeter::add(double time, std::uint64_t collectives, bool waiting, const Site& site) {
  if (collectives_ == 0 || collectives < collectives_) {
    open_ = {};
    std::tie(opened_at_, collectives_) = std::pair(time, collectives);
    return;
  }
  ++open_.samples;
  open_.waiting += waiting;
  if (!waiting && !site.empty() &&
      (open_.sites.size() < kSamplesInSlice || open_.sites.contains(site))) {
    ++open_.sites[site];
  }
  if (open_.samples < kSamplesInSlice || collectives == collectives_) return;
  open_.rate = static_cast<double>(collectives - collectives_) / (time - opened_at_);
  slices_.push_back(std::exchange(open_, {}));
  if (slices_.size() > kMostSlices) slices_.pop_front();
  std::tie(opened_at_, collectives_) = std::pair(time, collectives);
}

WaitStatistics WaitMeter::statistics() const {
  if (slices_.empty()) return {};
  std::vector<double> shares, rates;
  std::map<Site, double> sites;
  for (const Slice& slice : slices_) {
    shares.push_back(1.0 * slice.waiting / slice.samples);
    rates.push_back(slice.rate);
    for (const auto& [site, count] : slice.sites) {
      sites[site] += 1.0 * count / slice.samples / static_cast<double>(slices_.size());
    }
  }
  while (sites.size() > kMostSites) {
    sites.erase(
        std::ranges::min_element(sites, {}, [](const auto& entry) { return entry.second; }));
  }
  return {static_cast<int>(slices_.size()), quantile(shares, 0.25), quantile(shares, 0.5),
          quantile(shares, 0.75),           quantile(rates, 0.5),   std::move(sites)};
}

std::vector<Straggler> find_stragglers(const std::map<int, const WaitStatistics*>& by_rank) {
  std::vector<RankStatistics> ranks(by_rank.begin(), by_rank.end());
  int slices = kMostSlices;
  for (const auto& [rank, statistics] : ranks) slices = std::min(slices, statistics->slices);
  if (slices < kFewestSlices) return {};
  std::ranges::sort(ranks, {}, [](const RankStatistics& each) { return each.second->median; });

  // A straggler waits less than the others. Find the widest gap between the ranks that wait least
  // and the rest. It must be wider than the noise of sampling.
  double widest = 0.1 + 0.6 / slices;
  std::size_t count = 0;
  for (std::size_t late = 1; 2 * late <= ranks.size(); ++late) {
    const WaitStatistics &last = *ranks[late - 1].second, &next = *ranks[late].second;
    if (next.median - last.median < widest || next.low <= last.high) continue;
    std::tie(widest, count) = std::pair(next.median - last.median, late);
  }
  const auto others = std::span(ranks).subspan(count);
  std::vector<Straggler> found;
  for (const auto& [rank, statistics] : std::span(ranks).first(count)) {
    const double share = others[others.size() / 2].second->median - statistics->median;
    found.push_back({rank, share, share / statistics->rate, excess_site(*statistics, others)});
  }
  std::ranges::sort(found, {}, &Straggler::rank);
  return found;
}

}  // namespace accel::analysis
