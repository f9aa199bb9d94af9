// Fuzzes a job's pace with the times that a rank, or another machine, sends.
#include <stdexcept>

#include "analysis/timing/time_meter.hpp"
#include "render/pace.hpp"
#include "target.hpp"

namespace accel::fuzz {
namespace {

const protocol::ActivitySample kSample{
    protocol::Activity::data, {{"data.py", 41, "decode"}, "PIL"}, 6, 2};
const protocol::Heartbeat kHeartbeat{.steps = {.done = 100}, .timing = {{10, 9.9, 6, 1, 1, 0.5}}};

analysis::RankTiming timing_of(const protocol::Heartbeat& heartbeat,
                               const protocol::ActivitySample& sample) {
  analysis::TimeMeter meter;
  meter.add(protocol::Timing{}, 1);
  meter.add(sample);
  meter.add(heartbeat.timing.value_or(protocol::Timing{}), heartbeat.steps.done);
  return meter.timing().value_or(analysis::RankTiming{});
}

void render_beside_a_sound_one(const std::string& bytes) {
  const protocol::Json body = protocol::decode(bytes).value_or(protocol::Envelope{}).body;
  const analysis::Pace pace = analysis::recent_pace(
      {timing_of(protocol::from_body<protocol::Heartbeat>(body).value_or(kHeartbeat),
                 protocol::from_body<protocol::ActivitySample>(body).value_or(kSample)),
       protocol::from_body<analysis::RankTiming>(body).value_or(analysis::RankTiming{}),
       timing_of(kHeartbeat, kSample)},
      {.step = 1, .total = 1000});
  const std::string text = render::summary_text(pace.seconds_left, 1, {}, {}, pace);
  if (text::contains(text, "\x1b")) throw std::logic_error("an escape gets through");
}

const bool kAdded =
    add({"timings",
         {protocol::encode({"reply", 1, kHeartbeat}), protocol::encode({"reply", 1, kSample}),
          protocol::encode({"reply", 1, timing_of(kHeartbeat, kSample)})},
         render_beside_a_sound_one});

}  // namespace
}  // namespace accel::fuzz
