// What a Python rank reports about where its time goes. docs/internals/timing.md explains how it
// measures. These are parts of the messages in observer.hpp.
#pragma once

#include <optional>
#include <string>

#include "protocol/shared/envelope.hpp"

namespace accel::protocol {

/// A rank's stopwatch. Each time is in seconds since the rank's first step. On a GPU a total may
/// fall a little, when the GPU's own time for a call replaces the CPU's.
struct Timing {
  double clock = 0;       ///< The present moment.
  double stepped_at = 0;  ///< The end of the last step.
  double data = 0;
  double communication = 0;
  double saving = 0;
  std::optional<double> loss;  ///< The latest loss, if a framework has reported a finite one.

  ACCEL_FIELDS(Timing, clock, stepped_at, data, communication, saving, loss)
};

enum class Activity {
  model,         ///< The forward pass, the backward pass or the optimizer.
  script,        ///< Anything else that is none of the below, such as logging.
  evaluation,    ///< An evaluation, with its collectives but without its loading.
  data,          ///< Loading a batch, or waiting for a loader's worker to do so.
  loader_start,  ///< Starting or ending a loader's workers. This counts as time for data.
  communication,
  saving,
};

NLOHMANN_JSON_SERIALIZE_ENUM(Activity, {{Activity::model, "model"},
                                        {Activity::script, "script"},
                                        {Activity::evaluation, "evaluation"},
                                        {Activity::data, "data"},
                                        {Activity::loader_start, "loader_start"},
                                        {Activity::communication, "communication"},
                                        {Activity::saving, "saving"}})

}  // namespace accel::protocol
