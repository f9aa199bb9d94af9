// The messages between the supervisor and pdb in a Python rank.
//
// When pdb stops a process, the process opens a second connection to ACCEL_OBSERVER, with the role
// "debugger". That connection lasts until the user lets the process continue. What the user types,
// and what pdb prints, passes through a pseudo-terminal that the supervisor provides.
#pragma once

#include <string>

#include "protocol/shared/observer.hpp"

namespace accel::protocol {

// From a process that pdb has stopped.

/// pdb is about to show its prompt. The process sends this again after each step.
struct DebuggerStopped {
  static constexpr auto kType = "debugger_stopped";

  struct Reply {
    /// The path of the pseudo-terminal. If it is empty, pdb keeps the process's own streams.
    std::string terminal;
    bool goes_on = false;  ///< True if nobody wants this stop any more, so pdb is to skip it.

    ACCEL_FIELDS(Reply, terminal, goes_on)
  };

  Frame at;
  /// "program" for a call in the program, such as breakpoint(); "break" for a breakpoint that was
  /// set with pdb's `break` command; or "request" for a StopAtNextStep.
  std::string cause = "program";
  bool on_main_thread = true;  ///< Python can interrupt only its main thread.

  ACCEL_FIELDS(DebuggerStopped, at, cause, on_main_thread)
};

/// The process is about to read one line from the pseudo-terminal.
struct DebuggerReads {
  static constexpr auto kType = "debugger_reads";
};

/// The user has entered `quit`, or pdb has reached the end of its input.
struct DebuggerQuits {
  static constexpr auto kType = "debugger_quits";

  struct Reply {
    /// True if the process is to continue without the debugger. Otherwise it is to exit.
    bool goes_on = false;
    bool interrupted = false;  ///< True if pdb has swallowed a SIGINT that was to stop the job.

    ACCEL_FIELDS(Reply, goes_on, interrupted)
  };

  bool at_end_of_input = false;

  ACCEL_FIELDS(DebuggerQuits, at_end_of_input)
};

/// pdb lets the program run again. The reply comes once the supervisor has read pdb's output.
struct DebuggerResumes {
  static constexpr auto kType = "debugger_resumes";
  struct Reply {};

  bool steps = false;            ///< True after `next`, `step` and the like; false for `continue`.
  bool has_breakpoints = false;  ///< True if breakpoints from pdb's `break` command remain.

  ACCEL_FIELDS(DebuggerResumes, steps, has_breakpoints)
};

// From the supervisor to an observer. These must stay events. Anyone who reaches the rendezvous
// store can have AskRanks pass a request to an observer, but never an event.

/// Starts pdb when the rank has finished its next training step.
struct StopAtNextStep {
  static constexpr auto kType = "stop_at_next_step";
};

/// Lifts the timeouts of the rank's process groups, or restores them.
struct PauseTimeouts {
  static constexpr auto kType = "pause_timeouts";

  bool paused = false;

  ACCEL_FIELDS(PauseTimeouts, paused)
};

}  // namespace accel::protocol
