#pragma once

#include <functional>
#include <memory>

namespace asio {
class io_context;
}

namespace accel::rendezvous {

/// A timer that never rings once it is cancelled, set anew or destroyed, which Asio's still may.
class Alarm {
 public:
  explicit Alarm(asio::io_context& io);

  void set(double seconds, std::function<void()> ring);
  void cancel();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace accel::rendezvous
