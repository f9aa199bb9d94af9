#pragma once

#include "check/rank.hpp"

namespace accel::check {

/// Has the first rank of each machine run small jobs of two with some of the others. That comes
/// before the connection of all, which one bad machine would fail for everybody.
void check_pairs(Rank& rank);

}  // namespace accel::check
