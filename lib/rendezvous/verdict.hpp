// How an attempt ends. One launcher judges it for all.
#pragma once

#include <string>

#include "base/message.hpp"

namespace accel::rendezvous {

/// What is known of an attempt besides its ranks' outcomes.
struct AttemptContext {
  int attempt = 0;
  int restarts = 0;        ///< Used before it.
  std::string lost;        ///< "machine 2 (node-c)", if machines went while it ran.
  bool regrouped = false;  ///< Whether it was stopped to take more machines in.
  bool may_leave = false;  ///< Whether a stop signal takes only its own machine out of the job.

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(AttemptContext, attempt, restarts, lost, regrouped, may_leave)
};

/// What follows from it.
struct RestartDecision {
  bool goes_on = false;
  int restarts = 0;  ///< Used, with the one that this costs.
  int culprit = -1;  ///< The launcher whose rank was the cause, if one was.

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(RestartDecision, goes_on, restarts, culprit)
};

struct Verdict {
  RestartDecision ruling;
  std::string report;  ///< Means nothing to the rendezvous.
};

}  // namespace accel::rendezvous
