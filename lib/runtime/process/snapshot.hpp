#pragma once

#include "protocol/shared/observer.hpp"

namespace accel::detail {

/// Call it once, before any snapshot, and from the main thread if possible.
void prepare_snapshots();

/// The rank's collectives, and the stacks of the main thread and of the one that calls them. For
/// the observer's thread alone.
protocol::Snapshot take_snapshot();

}  // namespace accel::detail
