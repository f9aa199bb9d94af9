#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>

#include "base/os/fd.hpp"

namespace accel::host {

/// Runs a function in a child process, with a deadline. A thread would not do: a broken driver or a
/// dead network file system can hang a call for good, or crash it.
class Probe {
 public:
  Probe(double timeout, const std::function<std::string()>& ask);

  /// What the function returned. Throws if it threw, crashed or was late. Either way the child
  /// ends, with all that it started.
  std::string answer() const;

 private:
  double timeout_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  Pipe pipe_ = make_pipe();
  pid_t pid_;
  int fork_error_;
};

}  // namespace accel::host
