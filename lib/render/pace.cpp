#include "render/pace.hpp"

#include <cmath>

#include <fmt/format.h>

#include "render/evidence.hpp"

namespace accel::render {
namespace {

using analysis::Activity;
using analysis::Bottleneck;

/// Returns the ranks as the subject of `verb`: "All ranks wait" or "Rank 1 waits".
std::string ranks_that(const Bottleneck& bottleneck, std::string_view verb) {
  const bool is_one = bottleneck.ranks.size() == 1;
  if (bottleneck.other_ranks == 0)
    return fmt::format(fmt::runtime(is_one ? "The job {}s" : "All ranks {}"), verb);
  return fmt::format(fmt::runtime(is_one ? "Rank {} {}s" : "Ranks {} {}"),
                     text::ranges(bottleneck.ranks), verb);
}

std::string place_of(const Bottleneck& bottleneck) {
  if (!bottleneck.hotspot) return "";
  const analysis::Hotspot& hotspot = *bottleneck.hotspot;
  return ", mostly at " + site_text(hotspot.site) +
         (hotspot.library.empty() ? "" : ", which calls " + hotspot.library);
}

std::string advice_on_data(const Bottleneck& bottleneck) {
  const int workers = bottleneck.loader_workers;
  if (workers < 0) return "Load the batches in parallel, as a DataLoader with workers does.";
  const auto idle = static_cast<int>(std::clamp(bottleneck.idle_cores + 0.25, 0.0, 1e6));
  const std::string has =
      fmt::format("{} has {} and {}", bottleneck.ranks.size() == 1 ? "It" : "Each",
                  workers == 0 ? "no loader workers" : text::count(workers, "loader worker"),
                  idle == 0 ? "no idle core" : text::count(idle, "idle core"));
  if (idle > 0) return has + ", so raise the DataLoader's num_workers.";
  return has + ", so prepare the data beforehand, or raise num_workers if the line waits for I/O.";
}

/// Returns what the ranks do, and what to try.
std::pair<std::string, std::string> claim_and_advice(const Bottleneck& bottleneck) {
  const auto spend = [&](std::string_view how) {
    return fmt::format("{} {} of the time {}", ranks_that(bottleneck, "spend"),
                       percent(bottleneck.share), how);
  };
  switch (bottleneck.activity) {
    case Activity::data:
      return {fmt::format("{} for data {} of the time", ranks_that(bottleneck, "wait"),
                          percent(bottleneck.share)),
              advice_on_data(bottleneck)};
    case Activity::loader_start:
      return {spend("waiting for data while the loader's workers start anew in each epoch"),
              "Pass persistent_workers=True to the DataLoader."};
    case Activity::saving:
      return {spend("saving"), "Save less often, in the background or to a faster disk."};
    case Activity::evaluation:
      return {spend("evaluating"), bottleneck.other_ranks > 0
                                       ? "Evaluate on all ranks, or less often."
                                       : "Evaluate less often, or on fewer samples."};
    case Activity::script:
      return {spend("outside the model and the optimizer"),
              "Run that line less often, or in the background."};
    case Activity::communication:
      return {spend("communicating"),
              "Try larger batches or gradient accumulation, give all ranks equally long batches, "
              "and check the links with 'accel test'."};
    case Activity::model: break;
  }
  if (bottleneck.other_ranks == 0)
    return {spend("computing"), "'accel profile' shows the costliest operators."};
  return {
      fmt::format("{} longer than the others, which wait {} of the time for that",
                  ranks_that(bottleneck, "compute"), percent(bottleneck.share)),
      fmt::format("Give all ranks equally long batches, and check whether {} is slow or shared.",
                  bottleneck.has_gpu ? "a GPU" : "a CPU")};
}

}  // namespace

std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

std::string figure(double number) {
  const bool is_large = std::abs(number) >= 100 && std::abs(number) < 1e9;
  return is_large ? fmt::format("{:.0f}", number) : fmt::format("{:.3g}", number);
}

std::string rate_text(double steps_per_second) {
  return steps_per_second >= 1 || steps_per_second <= 0 ? figure(steps_per_second) + " steps/s"
                                                        : figure(1 / steps_per_second) + " s/step";
}

std::string shares_text(const analysis::TimeShares& shares) {
  return fmt::format("time: data {}   compute {}   communication {}   saving {}",
                     percent(shares.data), percent(shares.compute), percent(shares.communication),
                     percent(shares.saving));
}

std::string bottleneck_text(const Bottleneck& bottleneck, std::string_view separator) {
  auto [claim, advice] = claim_and_advice(bottleneck);
  if (!bottleneck.is_recent)
    claim = "Since the first step, " + text::lower(claim.substr(0, 1)) + claim.substr(1);
  const bool others_wait = bottleneck.other_ranks > 0 && bottleneck.activity != Activity::model;
  return text::printable(fmt::format("{}{}{}.{}{}", claim, place_of(bottleneck),
                                     others_wait ? ", and that holds up the other ranks" : "",
                                     separator, advice));
}

std::string bottleneck_label(const Bottleneck& bottleneck) {
  std::string name = bottleneck.category();
  if (bottleneck.activity == Activity::script) name = "outside the model";
  if (bottleneck.activity == Activity::evaluation) name = "evaluation";
  if (bottleneck.activity == Activity::model && bottleneck.other_ranks > 0) name = "slow rank";
  return name + " " + percent(bottleneck.share);
}

nlohmann::json pace_json(const analysis::Pace& pace) {
  using nlohmann::json;
  json fields{
      {"steps_per_second", pace.steps_per_second < 0 ? json() : json(pace.steps_per_second)},
      {"loss", pace.loss},
      {"time_share", pace.shares},
      {"bottleneck", nullptr}};
  if (const auto& found = pace.bottleneck) {
    fields["bottleneck"] = {
        {"category", found->category()},
        {"ranks", found->ranks},
        {"share", found->share},
        {"at", found->hotspot ? json(text::printable(site_text(found->hotspot->site))) : json()},
        {"text", bottleneck_text(*found)}};
  }
  return fields;
}

std::string summary_text(double seconds, int attempts, const protocol::Steps& steps,
                         const std::vector<analysis::Outcome>& machines,
                         const analysis::Pace& pace) {
  std::string first = "the job ran for " + text::duration(seconds);
  if (attempts > 1) first += " in " + text::count(attempts, "attempt");
  if (steps.step >= 0) first += fmt::format(", to step {}", steps.step);
  if (steps.step >= 0 && steps.total > 0) first += fmt::format(" of {}", steps.total);
  if (pace.steps_per_second > 0) first += ", at " + rate_text(pace.steps_per_second);
  if (pace.loss) first += ", with a last loss of " + figure(*pace.loss);
  std::uint64_t peak = 0;
  for (const analysis::Outcome& machine : machines) peak = std::max(peak, machine.peak_memory);
  const std::string memory = peak == 0 ? "" : "   peak memory of a rank: " + text::bytes(peak);
  const std::string second =
      pace.shares ? shares_text(*pace.shares) : "accel has timed no training steps";
  return first + "\n  " + second + memory +
         (pace.bottleneck ? "\n  " + bottleneck_text(*pace.bottleneck) : "");
}

}  // namespace accel::render
