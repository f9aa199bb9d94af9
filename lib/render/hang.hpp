// The words for ranks that wait, and for those that they wait for.
#pragma once

#include "analysis/hang_analysis.hpp"
#include "render/report_writer.hpp"

namespace accel::render {

using namespace analysis;

/// "rank 2 (node-a, GPU 2, pid 8812) never entered barrier"; empty if nothing is known.
std::string headline(const HangAnalysis& holdup);

/// Adds a table of where `ranks` stand, their stacks with the culprits' first, and the hint.
void show_positions(RankRefs ranks, const HangAnalysis& holdup, ReportWriter& prose);

}  // namespace accel::render
