// Signals that ask a worker to save or to stop.
#pragma once

#include <csignal>

namespace accel::detail {

/// What signals have asked of a rank.
struct Requests {
  bool save = false;
  int stop_signal = 0;

  explicit operator bool() const { return save || stop_signal != 0; }
};

/// From now on SIGUSR1 is noted and ends nothing.
void note_save_requests();

/// While one of these lives, SIGTERM and SIGINT are noted too, so that the ranks can save first.
/// They still end the process at once if a peer has failed, and at the latest when this goes.
class DeferredStop {
 public:
  DeferredStop();
  DeferredStop(const DeferredStop&) = delete;
  DeferredStop& operator=(const DeferredStop&) = delete;
  ~DeferredStop();
};

Requests pending_requests();
void clear_save_request();

// These three are safe in a signal handler.
void handle_if_default(int signal, void (*handler)(int, siginfo_t*, void*));
void restore_default(int signal);
[[noreturn]] void die_by(int signal);

}  // namespace accel::detail
