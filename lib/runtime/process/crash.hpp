// Prints a stack trace when the program crashes.
#pragma once

namespace accel::detail {

/// Installs handlers that report an uncaught exception or a fatal signal with its stack, in the
/// form that the launcher parses. A handler that the program has installed itself is left in place.
void report_crashes();

}  // namespace accel::detail
