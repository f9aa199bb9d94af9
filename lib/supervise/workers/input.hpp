#pragma once

#include "supervise/child.hpp"

namespace accel::supervise {

/// accel's standard input, which one rank gets. The supervisor's session has no controlling
/// terminal, so the kernel would let that rank read the user's even from the background.
class Input {
 public:
  explicit Input(asio::io_context& io) : timer_(io) {}

  /// The descriptor for `reader`: -1, for none, if the job is in the background.
  int give_to(const Child& reader);
  void take_back();
  /// For a job that was continued. While it is in the background, a read suspends it again.
  void guard();

 private:
  const Child* reader_ = nullptr;
  Timer timer_;
};

}  // namespace accel::supervise
