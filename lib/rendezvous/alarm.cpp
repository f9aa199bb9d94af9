#include "rendezvous/alarm.hpp"

#include <algorithm>
#include <chrono>

#include <asio/io_context.hpp>
#include <asio/steady_timer.hpp>

namespace accel::rendezvous {

struct Alarm::State {
  explicit State(asio::io_context& io) : timer(io) {}

  asio::steady_timer timer;
  unsigned setting = 0;
};

Alarm::Alarm(asio::io_context& io) : state_(std::make_shared<State>(io)) {}

void Alarm::set(double seconds, std::function<void()> ring) {
  constexpr double kLongest = 1e9;
  const std::chrono::duration<double> delay(std::clamp(seconds, 0.0, kLongest));
  state_->timer.expires_after(std::chrono::duration_cast<std::chrono::nanoseconds>(delay));
  state_->timer.async_wait([weak = std::weak_ptr(state_), setting = ++state_->setting,
                            ring = std::move(ring)](const asio::error_code&) {
    if (const auto state = weak.lock(); state && state->setting == setting) ring();
  });
}

void Alarm::cancel() {
  ++state_->setting;
  state_->timer.cancel();
}

}  // namespace accel::rendezvous
