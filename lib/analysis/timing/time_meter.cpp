#include "analysis/timing/time_meter.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "analysis/checks/evidence.hpp"

namespace accel::analysis {
namespace {

constexpr double kRecentSeconds = 30;
constexpr double kRecentSteps = 5;
constexpr double kLastingSeconds = 600;
constexpr std::size_t kMostLines = 256;
constexpr int kHotspotsOfActivity = 2;

/// Limits a time that a rank has sent, so that sums of times stay finite.
double plausible(double seconds) { return std::clamp(seconds, -1e9, 1e9); }

Hotspot hotspot_of(Activity activity, const protocol::Place& place) {
  constexpr std::size_t kLongestName = 64;
  return {activity, place.at.file.empty() ? Site{} : site_of({place.at}),
          safe_line(place.library, kLongestName)};
}

}  // namespace

void TimeMeter::Stretch::add(const Stretch& other) {
  for (const auto sum : {&Stretch::seconds, &Stretch::steps, &Stretch::stepping, &Stretch::data,
                         &Stretch::communication, &Stretch::saving})
    this->*sum += other.*sum;
  for (const auto& [hotspot, weight] : other.samples) add(hotspot, weight);
  for (const auto& [workers, weight] : other.data_by_workers) data_by_workers[workers] += weight;
}

void TimeMeter::Stretch::add(Hotspot hotspot, double weight) {
  samples[std::move(hotspot)] += weight;
  if (samples.size() <= kMostLines) return;
  // Forget the line of the coldest hotspot, but keep its time for its activity.
  const auto coldest = std::ranges::min_element(samples, {}, [](const auto& entry) {
    return std::pair(entry.first.site.empty() && entry.first.library.empty(), entry.second);
  });
  const auto [cold, time] = *coldest;
  samples.erase(coldest);
  samples[{.activity = cold.activity, .in_worker = cold.in_worker}] += time;
}

void TimeMeter::add(const protocol::Timing& timing, std::int64_t steps) {
  has_stopwatch_ = true;
  take({{plausible(timing.clock), plausible(timing.stepped_at), plausible(timing.data),
         plausible(timing.communication), plausible(timing.saving), timing.loss},
        bounded(steps)});
}

void TimeMeter::add_steps(double time, std::int64_t steps) {
  const bool has_stepped = !last_ || bounded(steps) != last_->steps;
  take({{time, has_stepped ? time : last_->timing.stepped_at}, bounded(steps)});
}

void TimeMeter::take(const Reading& reading) {
  const std::optional<Reading> before = std::exchange(last_, reading);
  const Stretch sampled = std::exchange(sampled_, {});
  const protocol::Timing& timing = reading.timing;
  // The clock or the count goes back if a wrapper script has started another program.
  if (!before || timing.clock < before->timing.clock || reading.steps < before->steps) return;
  const bool has_stepped = reading.steps > before->steps;
  if (std::exchange(is_skipping_, false)) {
    skipped_ = has_stepped ? 0 : skipped_ + timing.clock - before->timing.clock;
    return;
  }
  const double stepping = timing.stepped_at - before->timing.stepped_at - skipped_;
  if (has_stepped) skipped_ = 0;
  open_.add(sampled);
  open_.add({.seconds = timing.clock - before->timing.clock,
             .steps = static_cast<double>(reading.steps - before->steps),
             .stepping = has_stepped ? std::max(stepping, 0.0) : 0,
             .data = timing.data - before->timing.data,
             .communication = timing.communication - before->timing.communication,
             .saving = timing.saving - before->timing.saving});
  if (!has_stepped || open_.seconds < 0.9) return;

  const double kept = std::exp(-open_.stepping / kLastingSeconds);
  fading_steps_ = kept * fading_steps_ + open_.steps;
  fading_seconds_ = kept * fading_seconds_ + open_.stepping;
  closed_.add(open_);
  recent_.push_back(std::exchange(open_, {}));
  if (recent_.size() > static_cast<std::size_t>(kRecentSeconds / 0.9)) recent_.pop_front();
}

void TimeMeter::add(const protocol::ActivitySample& sample) {
  constexpr int kMostWorkers = 1024;
  const double weight = std::max(plausible(sample.seconds), 0.0);
  sampled_.add(hotspot_of(sample.activity, sample.place), weight);
  if (sample.loader_workers >= 0)
    sampled_.data_by_workers[std::min(sample.loader_workers, kMostWorkers)] += weight;
}

void TimeMeter::add_from_worker(const protocol::Place& place, double seconds) {
  Hotspot hotspot = hotspot_of(Activity::data, place);
  hotspot.in_worker = true;
  sampled_.add(std::move(hotspot), std::max(plausible(seconds), 0.0));
}

/// A step that is overdue lowers the rate, so that a job which has stalled does not look fast.
double TimeMeter::rate_of(double steps, double stepping) const {
  if (steps <= 0 || stepping < 1e-9) return -1;
  const double since_step = last_->timing.clock - last_->timing.stepped_at - skipped_;
  return steps / (stepping + std::max(since_step - stepping / steps, 0.0));
}

TimeUse TimeMeter::use_of(const Stretch& stretch) const {
  TimeUse use{stretch.seconds, stretch.steps, rate_of(stretch.steps, stretch.stepping)};
  if (!has_stopwatch_ || stretch.seconds < 0.5) return use;
  const double data = std::max(stretch.data, 0.0), saving = std::max(stretch.saving, 0.0);
  const double communication = std::max(stretch.communication, 0.0);
  const double all = std::max(stretch.seconds, data + communication + saving);
  const double compute = std::max(all - data - communication - saving, 0.0);
  use.shares = {data / all, compute / all, communication / all, saving / all};

  double sampled = 1e-9;
  std::map<Activity, double> by_activity;
  std::vector<std::pair<Hotspot, double>> lines(stretch.samples.begin(), stretch.samples.end());
  for (const auto& [hotspot, weight] : lines) {
    if (hotspot.in_worker) continue;
    sampled += weight;
    by_activity[hotspot.activity] += weight;
  }
  use.script = std::min(by_activity[Activity::script] / sampled, use.shares->compute);
  use.evaluation = by_activity[Activity::evaluation] / sampled;
  use.loader_start = std::min(by_activity[Activity::loader_start] / sampled, use.shares->data);

  std::ranges::sort(lines, std::greater{}, [](const auto& line) { return line.second; });
  std::map<std::pair<Activity, bool>, int> taken;
  for (const auto& [hotspot, weight] : lines) {
    if (!hotspot.site.empty() &&
        taken[{hotspot.activity, hotspot.in_worker}]++ < kHotspotsOfActivity)
      use.hotspots.emplace_back(hotspot, weight / sampled);
  }
  return use;
}

std::optional<RankTiming> TimeMeter::timing() const {
  if (!last_) return std::nullopt;
  Stretch recent = open_, whole = closed_;
  whole.add(open_);
  for (const Stretch& stretch : recent_ | std::views::reverse) {
    if (recent.seconds + stretch.seconds > kRecentSeconds && recent.steps >= kRecentSteps) break;
    recent.add(stretch);
  }
  const auto& waits = (recent.data_by_workers.empty() ? whole : recent).data_by_workers;
  const auto longest =
      std::ranges::max_element(waits, {}, [](const auto& entry) { return entry.second; });
  return RankTiming{
      .recent = use_of(recent),
      .whole = use_of(whole),
      .lasting_rate = rate_of(fading_steps_ + open_.steps, fading_seconds_ + open_.stepping),
      .loss = last_->timing.loss,
      .loader_workers = longest == waits.end() ? -1 : longest->first};
}

}  // namespace accel::analysis
