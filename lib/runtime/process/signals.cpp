#include "process/signals.hpp"

#include <atomic>
#include <cstdlib>

#include "process/heartbeat.hpp"

namespace accel::detail {
namespace {

std::atomic<bool> save_requested = false;
std::atomic<int> stop_signal = 0;
std::atomic<int> deferrals = 0;

void on_save(int, siginfo_t*, void*) { save_requested = true; }

void on_stop(int signal, siginfo_t*, void*) {
  if (deferrals == 0 || peer_has_failed()) die_by(signal);
  // A second Ctrl-C ends the process at once. A second SIGTERM does not, because Slurm sends
  // SIGTERM to both accel and its ranks, so a rank gets the signal twice.
  if (stop_signal.exchange(signal) == SIGINT && signal == SIGINT) die_by(signal);
}

}  // namespace

void note_save_requests() { handle_if_default(SIGUSR1, on_save); }

DeferredStop::DeferredStop() {
  ++deferrals;
  handle_if_default(SIGTERM, on_stop);
  handle_if_default(SIGINT, on_stop);
}

DeferredStop::~DeferredStop() {
  if (--deferrals == 0 && stop_signal != 0) die_by(stop_signal);
}

Requests pending_requests() { return {.save = save_requested, .stop_signal = stop_signal}; }

void clear_save_request() { save_requested = false; }

void handle_if_default(int signal, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action{};
  if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) return;
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  sigaction(signal, &action, nullptr);
}

void restore_default(int signal) {
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
}

void die_by(int signal) {
  restore_default(signal);
  std::raise(signal);
  // Process 1 of a container survives the raised signal, so exit with the shell's code for it.
  std::_Exit(128 + signal);
}

}  // namespace accel::detail
