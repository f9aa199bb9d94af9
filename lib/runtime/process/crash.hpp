#pragma once

namespace accel::detail {

/// Has uncaught exceptions and fatal signals reported with a stack, as the launcher expects them.
/// A handler that the program has installed itself is left in place.
void report_crashes();

}  // namespace accel::detail
