#pragma once

#include "contract/facts.hpp"

namespace accel::detail {

/// Call it once, before any snapshot, and from the main thread if possible.
void prepare_snapshots();

/// The main thread's stack and the rank's collectives. For the observer's thread alone.
contract::Snapshot take_snapshot();

}  // namespace accel::detail
