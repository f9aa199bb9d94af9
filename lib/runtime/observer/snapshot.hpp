// Collects the rank's stacks and the state of its collectives, for the launcher's hang analysis.
#pragma once

#include "protocol/shared/observer.hpp"

namespace accel::detail {

/// Loads what backtrace() needs, and makes exit() wait for any symbol lookup in progress. Call this
/// once before the first `take_snapshot`, from the main thread if possible.
void prepare_snapshots();

/// Returns the state of the collectives, the main thread's stack, and the stack of the thread that
/// calls the collectives. Only the observer thread may call this.
protocol::Snapshot take_snapshot();

}  // namespace accel::detail
