// The checks of `accel test` that run after all ranks have connected.
#pragma once

#include <span>
#include <string>

#include "check/rank.hpp"

namespace accel::check {

/// The result of one check on one rank.
struct Finding {
  /// What `accel test` prints after "ok" if the check passes, such as the measured latency.
  std::string detail;
  std::string problem;  ///< What is wrong and the likely fix; empty if the check passed.
};

struct Check {
  enum Kind {
    plain,
    injectable,  ///< --inject can make the check fail, which accel's own tests use.
    timing,      ///< The check measures the network, and is skipped in a job of one rank.
  };

  const char* name;
  Kind kind;
  /// Runs the check. With `inject_fault`, the check acts as if the worker's result were wrong.
  Finding (*run)(Rank& rank, const char* name, bool inject_fault);
};

/// Returns the checks in the order in which they run.
std::span<const Check> checks();

}  // namespace accel::check
