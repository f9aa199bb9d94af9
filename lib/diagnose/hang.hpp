// The words for ranks that wait, and for those that they wait for.
#pragma once

#include "diagnose/holdup.hpp"
#include "diagnose/prose.hpp"

namespace accel::diagnose {

/// "rank 2 (node-a, GPU 2, pid 8812) never entered barrier"; empty if nothing is known.
std::string headline(const Holdup& holdup);

/// Adds a table of where `ranks` stand, their stacks with the culprits' first, and the hint.
void show_positions(RankRefs ranks, const Holdup& holdup, Prose& prose);

}  // namespace accel::diagnose
