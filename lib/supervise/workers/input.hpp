// Gives accel's standard input to one rank, and keeps the shell's job control working for it.
#pragma once

#include "supervise/child.hpp"

namespace accel::supervise {

/// The kernel suspends a background process that reads from its controlling terminal. The ranks
/// have no controlling terminal, so without this class a background job could take the user's
/// keystrokes.
class Input {
 public:
  explicit Input(asio::io_context& io) : timer_(io) {}

  /// Returns the descriptor for `reader`'s stdin, or -1 (no input) if the job is in the background.
  int give_to(const Child& reader);
  void take_back();
  /// Call this when a suspended job continues. For as long as the job is in the background, as
  /// after `bg`, accel suspends it again if the rank tries to read from the terminal.
  void guard();

 private:
  const Child* reader_ = nullptr;
  Timer timer_;
};

}  // namespace accel::supervise
