// Renders a profile as a Chrome trace: the JSON format that Perfetto and chrome://tracing open.
#pragma once

#include <functional>
#include <string_view>

#include "analysis/profile/profile.hpp"

namespace accel::render {

/// Passes the trace to `write`, piece by piece. Each rank is one process of the trace, with tracks
/// for its sampled stacks, its operators, its GPU's streams and its loader workers. Time 0 is the
/// first sample.
void write_trace(const analysis::Profile& profile,
                 const std::function<void(std::string_view)>& write);

}  // namespace accel::render
