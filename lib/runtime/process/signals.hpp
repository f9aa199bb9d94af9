// Handles the signals that ask a rank to save a checkpoint or to stop.
#pragma once

#include <csignal>

namespace accel::detail {

/// What signals have asked the rank to do: save a checkpoint (SIGUSR1), or stop (SIGTERM, SIGINT).
struct Requests {
  bool save = false;
  int stop_signal = 0;

  explicit operator bool() const { return save || stop_signal != 0; }
};

/// Makes SIGUSR1 record a request to save a checkpoint, instead of ending the process.
void note_save_requests();

/// While a DeferredStop exists, SIGTERM and SIGINT only record a request to stop, so that the ranks
/// can save a checkpoint first. The signal ends the process when the last DeferredStop is
/// destroyed, or at once if another rank has failed.
class DeferredStop {
 public:
  DeferredStop();
  DeferredStop(const DeferredStop&) = delete;
  DeferredStop& operator=(const DeferredStop&) = delete;
  ~DeferredStop();
};

Requests pending_requests();
void clear_save_request();

// The three functions below are safe in a signal handler.
/// Installs `handler`, unless the program already handles or ignores the signal.
void handle_if_default(int signal, void (*handler)(int, siginfo_t*, void*));
/// Restores the signal's default action, and unblocks the signal in the calling thread.
void restore_default(int signal);
/// Ends the process by `signal`, so that its parent sees the signal in the exit status.
[[noreturn]] void die_by(int signal);

}  // namespace accel::detail
