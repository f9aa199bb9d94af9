// The checks that a job takes once it is connected.
#pragma once

#include <span>
#include <string>

#include "check/rank.hpp"

namespace accel::check {

struct Finding {
  std::string detail;   ///< For the table.
  std::string problem;  ///< What is wrong on this rank, and the likely fix; empty if nothing is.
};

struct Check {
  enum Kind { plain, spoilable, timing };

  const char* name;
  Kind kind;
  /// With `spoiled`, it falsifies what the worker has seen.
  Finding (*run)(Rank& rank, const char* name, bool spoiled);
};

std::span<const Check> checks();

}  // namespace accel::check
