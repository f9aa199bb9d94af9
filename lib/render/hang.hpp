// Writes a hang analysis as text: who waits where, and for whom.
#pragma once

#include "analysis/hang_analysis.hpp"
#include "render/report_writer.hpp"

namespace accel::render {

// In these functions, `ranks` are all ranks of the job, in order.

/// Returns a sentence such as "rank 2 (node-a, GPU 2, pid 8812) never entered barrier", or an empty
/// string if the cause is not known.
std::string hang_headline(const analysis::RankRefs& ranks, const analysis::HangAnalysis& hang);

/// Adds to `writer` a table of what each rank is doing and at which line, then the ranks' stacks
/// with those of the blamed ranks first, then advice on what to try.
void write_snapshots(analysis::RankRefs ranks, const analysis::HangAnalysis& hang,
                     ReportWriter& writer);

/// Returns the whole explanation of a stall. Its first line begins with `opening`.
std::string stall_text(const std::string& opening, const analysis::RankRefs& ranks,
                       const analysis::HangAnalysis& hang);

}  // namespace accel::render
