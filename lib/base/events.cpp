#include "base/events.hpp"

#include <sys/signalfd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <utility>

#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/steady_timer.hpp>

#include "base/os/error.hpp"

namespace accel {

using Seconds = std::chrono::duration<double>;

double now() { return Seconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

struct Timer::State {
  explicit State(asio::io_context& io) : timer(io) {}
  asio::steady_timer timer;
  std::function<void()> callback;
  /// Counts starts and cancels. asio still delivers a wait that completed just before it was
  /// cancelled, and this number identifies it as stale.
  unsigned generation = 0;
};

Timer::Timer(asio::io_context& io) : state_(std::make_shared<State>(io)) {}

void Timer::start(double seconds, std::function<void()> callback) {
  // Longer waits would overflow the clock's 63 bits of nanoseconds.
  constexpr double kLongest = 1e9;
  state_->callback = std::move(callback);
  state_->timer.expires_after(std::chrono::duration_cast<std::chrono::nanoseconds>(
      Seconds(std::clamp(seconds, 0.0, kLongest))));
  state_->timer.async_wait(
      [weak = std::weak_ptr(state_), generation = ++state_->generation](const asio::error_code&) {
        const auto state = weak.lock();
        if (state && state->generation == generation) std::exchange(state->callback, nullptr)();
      });
}

void Timer::cancel() {
  ++state_->generation;
  state_->callback = nullptr;
  state_->timer.cancel();
}

bool Timer::running() const { return state_->callback != nullptr; }

struct Watch::State {
  State(asio::io_context& io, Fd fd) : descriptor(io, fd.release()) {}
  asio::posix::stream_descriptor descriptor;
  bool waiting = false;
};

Watch::Watch(asio::io_context& io, Fd fd) : state_(std::make_shared<State>(io, std::move(fd))) {
  state_->descriptor.non_blocking(true);
}

int Watch::fd() const { return state_->descriptor.native_handle(); }

void Watch::await(bool writable, std::function<void()> callback) {
  if (std::exchange(state_->waiting, true)) return;
  state_->descriptor.async_wait(
      writable ? asio::posix::descriptor_base::wait_write : asio::posix::descriptor_base::wait_read,
      [weak = std::weak_ptr(state_), callback = std::move(callback)](const asio::error_code&) {
        if (const auto state = weak.lock()) {
          state->waiting = false;
          callback();
        }
      });
}

std::thread start_thread(std::function<void()> body) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread;
  std::string fault;
  try {
    thread = std::thread(std::move(body));
  } catch (const std::system_error& error) {
    fault = error.what();
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (thread.joinable()) return thread;
  throw Error("cannot start a thread: " + fault + "; raise 'ulimit -u', or the cgroup's pids.max",
              kExitFailure);
}

Fd signal_descriptor(int signal) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, signal);
  sigprocmask(SIG_BLOCK, &one, nullptr);
  return Fd(checked(signalfd(-1, &one, SFD_CLOEXEC), "cannot watch for signals"));
}

}  // namespace accel
