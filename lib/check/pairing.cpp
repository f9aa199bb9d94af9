#include "check/pairing.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace accel::check {
namespace {

/// A pair of machines counts as slow if its bandwidth is below this fraction of the median. The
/// fraction is small because pairs are measured at the same time, and may share a switch.
constexpr double kSlow = 0.2;

std::string rate_text(double rate) {
  return rate < 1e8 ? fmt::format("{:.1f} MB/s", rate / 1e6)
                    : fmt::format("{:.2f} GB/s", rate / 1e9);
}

/// Sums up the measurements that one machine took part in.
struct Record {
  int pairs = 0;
  double best = 0;
  std::string error;
};

}  // namespace

int count_rounds(int machines) { return std::min(3, machines - 1 + machines % 2); }

// This is the circle method for a round-robin tournament. Two machines are partners if their ranks
// add up to 2 * round, modulo `last`. That would pair machine `round` with itself, so it gets the
// machine `last`, which does not exist if the number of machines is odd.
std::optional<int> partner_of(int machine, int round, int machines) {
  const int last = machines - 1 + machines % 2;
  const int partner = machine == last    ? round
                      : machine == round ? last
                                         : (2 * round - machine + last) % last;
  return partner < machines ? std::optional(partner) : std::nullopt;
}

PairVerdict judge_pairs(const std::vector<Measurement>& pairs, const text::Strings& hosts) {
  const auto name = [&](int machine) {
    return fmt::format("machine {} ({})", machine, hosts[machine]);
  };
  std::vector<Record> records(hosts.size());
  std::vector<double> rates;
  for (const Measurement& pair : pairs) {
    for (const int machine : {pair.first, pair.second}) {
      Record& record = records[machine];
      ++record.pairs;
      record.best = std::max(record.best, pair.rate);
      if (record.error.empty()) record.error = pair.error;
    }
  }
  for (const Record& record : records) {
    if (record.best > 0) rates.push_back(record.best);
  }
  if (rates.empty()) {
    return {0, fmt::format("{}: {}",
                           hosts.size() == 2
                               ? name(0) + " and " + name(1) + " cannot connect to each other"
                               : "no two machines can connect to each other",
                           pairs.front().error)};
  }
  std::ranges::sort(rates);
  const double usual = rates[rates.size() / 2];

  PairVerdict verdict;
  text::Strings findings;
  const auto find = [&](int machine, std::string text) {
    if (verdict.culprit < 0) verdict.culprit = machine;
    findings.push_back(std::move(text));
  };
  const auto is_bad = [&](int machine) { return records[machine].best < kSlow * usual; };
  for (int machine = 0; machine < std::ssize(records); ++machine) {
    const Record& record = records[machine];
    if (!is_bad(machine)) continue;
    find(machine, record.best == 0
                      ? fmt::format("{} is unreachable from {}: {}", name(machine),
                                    text::count(record.pairs, "other machine"), record.error)
                      : fmt::format("{} is slow: {} at best, against {} for the others",
                                    name(machine), rate_text(record.best), rate_text(usual)));
  }
  for (const Measurement& pair : pairs) {
    if (pair.rate >= kSlow * usual || is_bad(pair.first) || is_bad(pair.second)) continue;
    const std::string link =
        fmt::format("the link between {} and {}", name(pair.first), name(pair.second));
    find(pair.first, pair.rate == 0 ? fmt::format("{} is down: {}", link, pair.error)
                                    : fmt::format("{} is slow: {}, against {} for the others", link,
                                                  rate_text(pair.rate), rate_text(usual)));
  }
  if (!findings.empty()) {
    constexpr std::size_t kMost = 4;
    const std::size_t all = findings.size();
    findings.resize(std::min(all, kMost));
    if (all > kMost) findings.push_back(fmt::format("and {} more", all - kMost));
    verdict.text = text::join(findings, "; ");
    return verdict;
  }
  const Measurement& slowest = *std::ranges::min_element(pairs, {}, &Measurement::rate);
  const std::string lowest = fmt::format("{} between {} and {}", rate_text(slowest.rate),
                                         hosts[slowest.first], hosts[slowest.second]);
  verdict.text = pairs.size() == 1 ? lowest
                                   : fmt::format("{} pairs, usually {}; at least {}", pairs.size(),
                                                 rate_text(usual), lowest);
  return verdict;
}

}  // namespace accel::check
