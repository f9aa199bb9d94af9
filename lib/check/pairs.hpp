// The check that measures the network between pairs of machines.
#pragma once

#include "check/rank.hpp"

namespace accel::check {

/// Lets the first rank of each machine run two-rank jobs with up to three other machines, and
/// throws if a machine or a link is bad. This check runs before all ranks connect, because one bad
/// machine would make that connection fail on every rank, and so could not be named.
void check_pairs(Rank& rank);

}  // namespace accel::check
