// Runs a function that may hang or crash in a child process.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>

#include "base/os/fd.hpp"

namespace accel::host {

/// Runs a function in a child process, with a deadline. A thread would not be enough, because a
/// broken driver or a dead network file system can hang a call for ever, or crash the process.
class Probe {
 public:
  Probe(double timeout, const std::function<std::string()>& ask);

  /// Waits for the function and returns its result. Throws an Error if the function threw, crashed
  /// or missed the deadline. In every case the child's whole process group is killed.
  std::string answer() const;

 private:
  double timeout_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  Pipe pipe_ = make_pipe();
  pid_t pid_;
  int fork_error_;
};

}  // namespace accel::host
